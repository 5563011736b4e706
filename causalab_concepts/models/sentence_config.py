"""What a sentence-transformers model adds to its transformer: input settings, pooling and a head.

Only the modules and settings named here are reproduced. Any other is recorded as unsupported, and
an `Encoder` refuses it.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from causalab_concepts.core.pooling import Pooling
from causalab_concepts.errors import InputError, format_suggestion

HeadLayer = Callable[[torch.Tensor], torch.Tensor]

POOLING_MODES: dict[str, Pooling] = {"mean": "mean", "cls": "first", "lasttoken": "last"}
LEGACY_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
POOLING_KEYS = {
    "embedding_dimension", "word_embedding_dimension", "pooling_mode", "include_prompt",
    *LEGACY_POOLING_FLAGS,
}  # fmt: skip
DENSE_KEYS = {"in_features", "out_features", "bias", "activation_function"}
MODEL_KEYS = {
    "__version__", "requirements", "similarity_fn_name", "prompts", "default_prompt_name",
    "truncate_dim",
}  # fmt: skip
# The last four have no effect on the result of the library's `encode`.
TRANSFORMER_INPUT_KEYS = {
    "max_seq_length", "do_lower_case",
    "unpad_inputs", "query_length", "document_length", "query_expansion",
}  # fmt: skip
# Settings that are supported at these values alone.
MODEL_DEFAULTS = {"model_type": "SentenceTransformer"}
TRANSFORMER_OUTPUT_DEFAULTS = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
HEAD_DEFAULTS = {
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
    "use_residual": False,
}


@dataclass(frozen=True)
class ModuleSpec:
    """One module of the model. `kind` is a library class's name, or a custom class's full name."""

    kind: str
    config: Mapping[str, Any]
    weights: Mapping[str, torch.Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class SentenceTransformerConfig:
    """How a sentence model embeds a text. The defaults describe any other model.

    Attributes:
        max_length: The maximum number of tokens that it reads.
        prompt: Its default prompt, and `prompts` its named ones.
        lower_case: Whether its tokenizer has yet to be made to convert texts to lower case.
        include_prompt: Whether its pooling includes the tokens of a prompt.
        head: The layers that follow pooling.
        unsupported_input: A setting that may change the states of every layer.
        unsupported_output: A module or setting that changes only the model's own embedding.
    """

    max_length: int | None = None
    prompt: str = ""
    prompts: Mapping[str, str] = field(default_factory=dict)
    lower_case: bool = False
    pooling: Pooling | None = None
    include_prompt: bool = True
    head: tuple[HeadLayer, ...] = ()
    unsupported_input: str | None = None
    unsupported_output: str | None = None

    def apply_head(self, pooled: torch.Tensor) -> torch.Tensor:
        """Return the sentence embeddings for the (n, d) `pooled` states."""
        for layer in self.head:
            pooled = layer(pooled)
        return pooled

    def resolve_prompt(self, prompt: str | None, prompt_name: str | None) -> str | None:
        """Return the text that `prompt` or `prompt_name` selects, or None for the default."""
        if prompt_name is None:
            return prompt
        if prompt is not None:
            raise InputError("Give `prompt` or `prompt_name`, and not both.")
        if not any(self.prompts.values()):
            raise InputError(
                f"`prompt_name` is {prompt_name!r}, but this model defines no prompts. Give the "
                'text itself as `prompt`, such as "query: ".'
            )
        if prompt_name not in self.prompts:
            raise InputError(
                f"Unknown `prompt_name` {prompt_name!r}. "
                f"{format_suggestion(prompt_name, self.prompts)}"
            )
        return self.prompts[prompt_name]

    def find_unsupported_output(self, prompt: str) -> str | None:
        """Return what prevents reproducing the model's own embedding under `prompt`."""
        if prompt and not self.include_prompt:
            return "pooling without the prompt"
        return self.unsupported_output


class _UnsupportedError(Exception):
    """Its message names a module or setting, and completes the sentence "The model uses ..."."""


def require_transformer(kind: str) -> None:
    """Raise unless the first module of a sentence model, of class `kind`, holds one transformer."""
    if not kind.endswith("Transformer"):
        raise InputError(
            f"This sentence-transformers model starts with a {kind} module, and only one that "
            "starts with a Transformer can be read. Give its embeddings as a file or as arrays."
        )


def _find_unknown_setting(
    config: Mapping[str, Any], known_keys: Collection[str], defaults: Mapping[str, Any]
) -> str | None:
    """Describe the first entry that is not empty, one of `known_keys`, or at its default."""
    for key, value in config.items():
        if key not in known_keys and value not in (None, {}, [], defaults.get(key)):
            return f"the setting {key}={value!r}"
    return None


def _require_known_settings(
    config: Mapping[str, Any], known_keys: Collection[str], defaults: Mapping[str, Any]
) -> None:
    description = _find_unknown_setting(config, known_keys, defaults)
    if description:
        raise _UnsupportedError(description)


def _parse_pooling(module: ModuleSpec) -> Pooling:
    if module.kind != "Pooling":
        raise _UnsupportedError(f"a {module.kind} module before pooling")
    _require_known_settings(module.config, POOLING_KEYS, {})
    flagged_modes = [mode for flag, mode in LEGACY_POOLING_FLAGS.items() if module.config.get(flag)]
    modes = module.config.get("pooling_mode") or flagged_modes or "mean"
    mode = modes if isinstance(modes, str) else "+".join(modes)
    if mode not in POOLING_MODES:
        raise _UnsupportedError(f"{mode} pooling")
    return POOLING_MODES[mode]


def _build_dense_layer(module: ModuleSpec) -> HeadLayer:
    _require_known_settings(module.config, DENSE_KEYS, HEAD_DEFAULTS)
    class_path = module.config.get("activation_function", "torch.nn.Tanh")
    class_name = class_path.rpartition(".")[2]
    if not class_path.startswith("torch.nn.") or not hasattr(nn, class_name):
        raise _UnsupportedError(f"a Dense module with the activation {class_path}")
    if module.weights.keys() - {"linear.bias"} != {"linear.weight"}:
        raise _UnsupportedError("a Dense module that is not one linear layer in safetensors format")
    activation = getattr(nn, class_name)().eval()
    parameters = {
        name.removeprefix("linear."): tensor.float().cpu()
        for name, tensor in module.weights.items()
    }
    return lambda pooled: activation(nn.functional.linear(pooled, **parameters))


def _build_head_layer(module: ModuleSpec) -> HeadLayer:
    if module.kind == "Dense":
        return _build_dense_layer(module)
    if module.kind != "Normalize":
        raise _UnsupportedError(f"a {module.kind} module")
    _require_known_settings(module.config, (), HEAD_DEFAULTS)
    return partial(nn.functional.normalize, dim=1)


def _build_head(
    pooling: ModuleSpec, modules: Sequence[ModuleSpec], truncate_dim: int | None
) -> tuple[HeadLayer, ...]:
    """Return the layers of the `modules` that follow `pooling`."""
    layers = [_build_head_layer(module) for module in modules]
    width = pooling.config.get(
        "embedding_dimension", pooling.config.get("word_embedding_dimension")
    )
    for module in modules:
        width = module.config.get("out_features", width)
    if truncate_dim is not None and (width is None or truncate_dim < width):
        return (*layers, lambda pooled: pooled[:, :truncate_dim].contiguous())
    # The `normalize` setting decides whether the final vector has unit length.
    while layers and modules[len(layers) - 1].kind == "Normalize":
        layers.pop()
    return tuple(layers)


def _require_known_output(transformer: ModuleSpec, settings: Mapping[str, Any]) -> None:
    _require_known_settings(settings, MODEL_KEYS, MODEL_DEFAULTS)
    if transformer.kind != "Transformer":
        raise _UnsupportedError(f"a {transformer.kind} module")
    if "message" in (transformer.config.get("modality_config") or ()):
        raise _UnsupportedError("a chat template")
    output_settings = {key: transformer.config.get(key) for key in TRANSFORMER_OUTPUT_DEFAULTS}
    _require_known_settings(output_settings, (), TRANSFORMER_OUTPUT_DEFAULTS)


def build_sentence_config(
    modules: Sequence[ModuleSpec], settings: Mapping[str, Any]
) -> SentenceTransformerConfig:
    """Combine `modules` with the model's `settings`, as in config_sentence_transformers.json."""
    transformer = modules[0]
    later_modules = [module for module in modules[1:] if module.kind != "Dropout"]
    prompts = {name: text or "" for name, text in (settings.get("prompts") or {}).items()}
    pooling = None
    head: tuple[HeadLayer, ...] = ()
    unsupported_output = None
    try:
        if not later_modules:
            raise _UnsupportedError("no Pooling module")
        pooling = _parse_pooling(later_modules[0])
        _require_known_output(transformer, settings)
        head = _build_head(later_modules[0], later_modules[1:], settings.get("truncate_dim"))
    except _UnsupportedError as error:
        unsupported_output = str(error)
    known_keys = {*TRANSFORMER_INPUT_KEYS, *TRANSFORMER_OUTPUT_DEFAULTS}
    return SentenceTransformerConfig(
        max_length=transformer.config.get("max_seq_length"),
        prompt=prompts.get(settings.get("default_prompt_name"), ""),
        prompts=prompts,
        lower_case=bool(transformer.config.get("do_lower_case")),
        pooling=pooling,
        include_prompt=all(module.config.get("include_prompt", True) for module in later_modules),
        head=head,
        unsupported_input=_find_unknown_setting(transformer.config, known_keys, {}),
        unsupported_output=unsupported_output,
    )
