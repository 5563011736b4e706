"""Checks that a sparse autoencoder was trained on the model and site of some activations."""

import re
from typing import NamedTuple

from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.sites import RESIDUAL_STREAM, Component, Site
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.autoencoder import SparseAutoencoder


class HookTarget(NamedTuple):
    """The site of a hook, relative to the block in the hook's name."""

    layer_offset: int
    component: Component


HOOK_NAME_PATTERN = re.compile(
    r"(?:\w+\.)*?(?:blocks|layers|h)\.(?P<block>\d+)(?:\.(?P<suffix>.+))?"
)
TARGETS_BY_HOOK_SUFFIX: dict[str | None, HookTarget] = {
    None: HookTarget(0, RESIDUAL_STREAM),
    "hook_resid_post": HookTarget(0, RESIDUAL_STREAM),
    "hook_resid_pre": HookTarget(-1, RESIDUAL_STREAM),
    "hook_mlp_out": HookTarget(0, "mlp"),
    "mlp": HookTarget(0, "mlp"),
    "hook_attn_out": HookTarget(0, "attention"),
    "attn.hook_z": HookTarget(0, "attention_heads"),
}
# TransformerLens puts these after any normalisation of the component's output, as in Gemma 2.
POST_NORM_HOOK_SUFFIXES = ("hook_mlp_out", "hook_attn_out")


def parse_hook_site(hook_name: str, head: int | None) -> Site:
    """Return the site of a TransformerLens hook, or of a transformers module, from its name."""
    match = HOOK_NAME_PATTERN.fullmatch(hook_name)
    if match is None or match["suffix"] not in TARGETS_BY_HOOK_SUFFIX:
        raise InputError(
            f"The autoencoder was trained at {hook_name}, which cannot be read here. Choose one "
            "for the residual stream between blocks, an MLP's output or the attention heads."
        )
    target = TARGETS_BY_HOOK_SUFFIX[match["suffix"]]
    return Site(int(match["block"]) + target.layer_offset, target.component, head)


def require_training_site(
    autoencoder: SparseAutoencoder, width: int, source: ModelIdentity | None
) -> None:
    """Raise InputError if activations of this `width` and `source` are from another site."""
    input_width = len(autoencoder.weights["W_enc"])
    if width != input_width:
        raise InputError(
            f"The autoencoder reads {input_width} dimensions, and these activations have {width}. "
            "Use the model and the one layer it was trained on."
        )
    hook_name = autoencoder.config.get("hook_name") or autoencoder.config.get("hook_point")
    if not hook_name or source is None or source.pooling is None:
        return
    site = parse_hook_site(hook_name, autoencoder.config.get("hook_head_index"))
    if source.post_norm and hook_name.endswith(POST_NORM_HOOK_SUFFIXES):
        raise InputError(
            f"The autoencoder was trained at {hook_name}, which in {source.model} comes after a "
            f"normalisation layer, and `component: {site.component}` is read before that "
            "layer. Choose an autoencoder for the residual stream or the attention heads."
        )
    if source.sites != [site]:
        head_setting = "" if site.head is None else f", `head: {site.head}`"
        raise InputError(
            f"The autoencoder was trained at {hook_name}, and these activations are from {source}. "
            f"Set `layers: [{site.layer}]`, `component: {site.component}`{head_setting}."
        )
    if source.normalize:
        raise InputError(
            f"`normalize` must be off for an autoencoder that was trained at {hook_name}, got True."
        )


def _normalize_model_name(name: str) -> str:
    """Return a name that is the same on the Hub and in TransformerLens, such as "gpt2"."""
    name_without_owner = name.lower().rpartition("/")[2]
    return re.sub(r"^meta-|-small$|[-_.]", "", name_without_owner)


def require_training_model(autoencoder: SparseAutoencoder, source: ModelIdentity | None) -> None:
    """Raise InputError if the name of the model of `source` is not that of the training model.

    Only a model from the Hub, which has a revision, is checked: a directory can have any name.
    """
    training_model = autoencoder.config.get("model_name")
    if not training_model or source is None or not source.revision:
        return
    if _normalize_model_name(source.model) != _normalize_model_name(training_model):
        raise InputError(
            f"The autoencoder was trained on {training_model}, and this is {source.model}. Use "
            "that model or, if it is the same one, set the option `any_model: true`."
        )
