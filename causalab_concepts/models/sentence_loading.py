"""Reads the settings of a sentence-transformers model from its files, or from a loaded model.

The library is not called: it takes a failed hub request for an absent file, unpickles weights, and
adds its import time to every command that uses the default model.
"""

import json
import warnings
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
from safetensors.torch import load_file
from tokenizers import normalizers
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from causalab_concepts.errors import InputError
from causalab_concepts.models.architecture import get_checkpoint_head_type
from causalab_concepts.models.hub_files import HubUnavailableError, find_model_file
from causalab_concepts.models.sentence_config import (
    ModuleSpec,
    SentenceTransformerConfig,
    build_sentence_config,
    require_transformer,
)

LIBRARY_PREFIX = "sentence_transformers."
TRANSFORMER_CONFIG_FAMILIES = (
    "bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet",
)  # fmt: skip


def _read_json(name: str | Path, filename: str, revision: str | None) -> Any:
    """Return the content of a model's file, or an empty dict if the model has no such file."""
    path = find_model_file(name, filename, revision)
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise InputError(f"{filename} of {name} is not valid JSON: {error}.") from error


def _get_saved_module_kind(name: str | Path, class_path: str, revision: str | None) -> str:
    """Return the name of a module's class, or its full path if its code comes with a model."""
    module_path, _, class_name = class_path.rpartition(".")
    if class_path.startswith(LIBRARY_PREFIX):
        return class_name
    is_custom = "--" in module_path or find_model_file(name, f"{module_path}.py", revision)
    return class_path if is_custom else class_name


def _read_transformer_spec(
    name: str | Path, entry: dict[str, Any], revision: str | None
) -> ModuleSpec:
    kind = _get_saved_module_kind(name, entry["type"], revision)
    require_transformer(kind)
    if PurePosixPath(entry["path"]).parts:
        raise InputError(
            f"{name} keeps its transformer in {entry['path']!r}. Load it with SentenceTransformer, "
            "and pass the loaded model."
        )
    for family in TRANSFORMER_CONFIG_FAMILIES:
        config = _read_json(name, f"sentence_{family}_config.json", revision)
        if config:
            return ModuleSpec(kind, config)
    return ModuleSpec(kind, {})


def _read_module_spec(name: str | Path, entry: dict[str, Any], revision: str | None) -> ModuleSpec:
    kind = _get_saved_module_kind(name, entry["type"], revision)
    directory = PurePosixPath(entry["path"])
    config_filename = str(directory / "config.json")
    if kind == "Normalize":  # it usually has no file, so an offline cache has no record of one
        try:
            return ModuleSpec(kind, _read_json(name, config_filename, revision))
        except HubUnavailableError:
            if not huggingface_hub.is_offline_mode():
                raise
            return ModuleSpec(kind, {})
    config = _read_json(name, config_filename, revision)
    if kind in ("Pooling", "Dense") and not config:
        raise InputError(f"{name} lacks {config_filename}. Download or save the model again.")
    if kind != "Dense":
        return ModuleSpec(kind, config)
    weights_path = find_model_file(name, str(directory / "model.safetensors"), revision)
    return ModuleSpec(kind, config, load_file(weights_path) if weights_path else {})


def validate_first_module(name: str | Path, revision: str | None) -> None:
    """Raise if `name` is a sentence model that has no transformer at the top of its directory."""
    with suppress(HubUnavailableError, huggingface_hub.errors.HFValidationError):
        entries = _read_json(name, "modules.json", revision)
        if entries:
            _read_transformer_spec(name, entries[0], revision)


def read_saved_sentence_config(
    name: str | Path, config: PreTrainedConfig, revision: str | None
) -> SentenceTransformerConfig:
    """Return the settings saved in the directory or hub repository `name`."""
    try:
        entries = _read_json(name, "modules.json", revision)
    except HubUnavailableError:
        # transformers never requests this file, so its offline caches say nothing about it.
        head_type = get_checkpoint_head_type(config)
        if not (huggingface_hub.is_offline_mode() and head_type):
            raise
        warnings.warn(
            f"The offline cache has no record of modules.json for {name}, which was saved as a "
            f"{head_type} model. It is read without sentence-transformers settings.",
            stacklevel=2,
        )
        return SentenceTransformerConfig()
    if not entries:
        return SentenceTransformerConfig()
    modules = [_read_transformer_spec(name, entries[0], revision)]
    modules += [_read_module_spec(name, entry, revision) for entry in entries[1:]]
    return build_sentence_config(
        modules, _read_json(name, "config_sentence_transformers.json", revision)
    )


def _get_loaded_module_kind(module: Any) -> str:
    class_path = f"{type(module).__module__}.{type(module).__name__}"
    return type(module).__name__ if class_path.startswith(LIBRARY_PREFIX) else class_path


def _describe_loaded_module(module: Any) -> ModuleSpec:
    kind = _get_loaded_module_kind(module)
    if kind not in ("Pooling", "Dense", "Normalize"):
        return ModuleSpec(kind, {})
    config = module.get_config_dict()
    if kind == "Dense":
        activation = module.activation_function
        if repr(activation) != repr(type(activation)()):  # the config omits its arguments
            config["activation_function"] = repr(activation)
    return ModuleSpec(kind, config, module.state_dict())


def read_loaded_sentence_config(model: Any) -> SentenceTransformerConfig:
    """Return the settings of a loaded model, which need not be a sentence model."""
    if not hasattr(model, "default_prompt_name"):
        return SentenceTransformerConfig()
    transformer, *later_modules = model.children()
    kind = _get_loaded_module_kind(transformer)
    require_transformer(kind)
    config = transformer.get_config_dict()
    config["max_seq_length"] = transformer.max_seq_length
    config["do_lower_case"] = False  # the library has applied it to the model's tokenizer
    setting_names = ("model_type", "prompts", "default_prompt_name", "truncate_dim")
    settings = {name: getattr(model, name, None) for name in setting_names}
    modules = [ModuleSpec(kind, config), *map(_describe_loaded_module, later_modules)]
    return build_sentence_config(modules, settings)


def add_lower_casing(tokenizer: PreTrainedTokenizerBase) -> None:
    """Apply `do_lower_case` as the library does, so that offsets still refer to the given text."""
    if not tokenizer.is_fast:
        raise InputError("This model sets `do_lower_case`, which needs a fast tokenizer.")
    backend = tokenizer.backend_tokenizer
    normalizer = backend.normalizer
    if isinstance(normalizer, normalizers.Sequence):
        steps = [normalizer[index] for index in range(len(normalizer))]
    else:
        steps = [] if normalizer is None else [normalizer]
    if not any(isinstance(step, normalizers.Lowercase) for step in steps):
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *steps])
