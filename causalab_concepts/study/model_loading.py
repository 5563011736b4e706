"""Loads a study's models, and builds their encoders."""

from pathlib import Path
from typing import Any

from causalab_concepts.core.sites import RESIDUAL_STREAM, Layer
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.remote import RemoteModelWrapper
from causalab_concepts.models.scoring import Scorer
from causalab_concepts.pipeline.settings import HubModel, SubspaceConfig
from causalab_concepts.study.sections.model import ModelConfig, ScorerConfig


def load_network(model: ModelConfig, with_head: bool = False) -> ModelWrapper:
    """Return the local or remote model. `precision: auto` loads it in float32."""
    if model.remote:
        return RemoteModelWrapper(model.name, model.remote, **model.hub_options)
    precision = model.precision if model.has_reduced_precision else "float32"
    hardware_options: dict[str, Any] = {"device": model.device, "precision": precision}
    return ModelWrapper(model.name, with_head=with_head, **hardware_options, **model.hub_options)


def _list_candidate_layers(network: ModelWrapper, subspace: SubspaceConfig) -> list[Layer]:
    """Return every block, and the final hidden state where a last normalization makes it differ."""
    layers: list[Layer] = list(range(len(network.blocks)))
    if subspace.component == RESIDUAL_STREAM and (network.is_causal or not network.blocks):
        layers.append("last")
    return layers


def build_encoder(
    network: ModelWrapper,
    model: ModelConfig,
    subspace: SubspaceConfig,
    cache_directory: Path | None = None,
    progress: bool = False,
) -> Encoder:
    """Return the encoder of `subspace.layers`, or of all candidate layers for `layers: auto`."""
    pooling = subspace.pooling
    if subspace.layers == "auto":
        layers = _list_candidate_layers(network, subspace)
        pooling = pooling or "mean"
    else:
        layers = subspace.layers
    return Encoder(
        network,
        layers,
        pooling=pooling,
        component=subspace.component,
        head=subspace.head,
        normalize=subspace.normalize,
        chat_template=model.chat_template,
        chat_template_kwargs=model.chat_template_kwargs if model.chat_template else None,
        prompt=model.prompt,
        prompt_name=model.prompt_name,
        max_length=model.max_length,
        long_texts=model.long_texts,
        batch_tokens=model.batch_tokens,
        ray=model.ray,
        workers=model.workers,
        cache=cache_directory,
        check_precision=False,  # `precision.describe_precision_error` reports it in a note
        progress=progress,
    )


def load_alternative_encoder(
    alternative_model: HubModel,
    main_model: ModelConfig,
    subspace: SubspaceConfig,
    cache_directory: Path | None = None,
    progress: bool = False,
) -> Encoder:
    """Return an encoder of all candidate layers of `alternative_model`.

    It runs on the hardware of `main_model`, but with its own length limit and prompt.
    """
    text_defaults = {
        "max_length": None,
        "chat_template": False,
        "prompt": None,
        "prompt_name": None,
    }
    model = main_model.model_copy(update=dict(alternative_model) | text_defaults)
    subspace = subspace.model_copy(update={"layers": "auto"})
    return build_encoder(load_network(model), model, subspace, cache_directory, progress)


def load_scorer(model: HubModel, device: str | dict[str, Any] | None = None) -> Scorer:
    label = model.label if isinstance(model, ScorerConfig) else None
    return Scorer(model.name, label, device=device, **model.hub_options)
