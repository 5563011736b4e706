"""Models and tokenizers, from the hub, a directory, or the user's own objects."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.utils.tqdm import progress_bar_states
from nnsight import Envoy
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.models.fingerprints import is_pooler_weight
from causalab_concepts.models.hub_files import prefetch_model_files
from causalab_concepts.models.packed_bert import ATTENTION_LAYOUTS
from causalab_concepts.models.patching import override_entries
from causalab_concepts.models.sentence_config import SentenceTransformerConfig
from causalab_concepts.models.sentence_loading import (
    read_saved_sentence_config,
    validate_first_module,
)

# Files that transformers treats as optional, although they change the result.
TOKENIZER_FILES = [
    "tokenizer_config.json",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
]
MODEL_FILES = ["adapter_config.json"]
GENERATION_FILES = ["generation_config.json"]
PRECISIONS = ("float32", "bfloat16", "float16")


def _create_disabled_progress_bar(factory: Any, arguments: Any, options: dict[str, Any]) -> Any:
    return factory(*arguments, **options | {"disable": True})


@contextmanager
def isolate_loading() -> Iterator[None]:
    """Silence the model libraries, then restore their settings and torch's random state."""
    logging = transformers.logging
    with ExitStack() as cleanup:
        cleanup.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        previous_hook = logging.set_tqdm_hook(_create_disabled_progress_bar)
        cleanup.callback(logging.set_tqdm_hook, previous_hook)
        # The hub's `disable_progress_bars` would discard the caller's settings for single groups.
        cleanup.enter_context(override_entries(progress_bar_states, {"_global": False}, clear=True))
        cleanup.enter_context(torch.random.fork_rng(devices=[]))
        yield


def _load_pretrained(auto_class_name: str, name: str | Path, **options: Any) -> Any:
    """Return the result of `from_pretrained` of the transformers class `auto_class_name`."""
    auto_class = getattr(transformers, auto_class_name)
    options.setdefault("trust_remote_code", False)
    try:
        with isolate_loading():
            return auto_class.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        first_line = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model {str(name)!r}. Give a Hugging Face hub name, or a directory "
            f"with safetensors weights. {first_line}"
        ) from error


def load_config(name: str | Path, **options: Any) -> PreTrainedConfig:
    """Return the transformers configuration of the hub model or directory `name`."""
    try:
        return _load_pretrained("AutoConfig", name, **options)
    except InputError:
        with isolate_loading():
            validate_first_module(name, options.get("revision"))  # it may give a more precise cause
        raise


def load_sentence_config(
    name: str | Path, config: PreTrainedConfig, revision: str | None
) -> SentenceTransformerConfig:
    """Return the model's sentence-transformers settings, or the defaults if it has none."""
    with isolate_loading():
        return read_saved_sentence_config(name, config, revision)


def load_tokenizer(name: str | Path, **options: Any) -> PreTrainedTokenizerBase:
    """Return the model's tokenizer. Raises if transformers finds no vocabulary for it."""
    with isolate_loading():
        prefetch_model_files(name, TOKENIZER_FILES, options.get("revision"))
    tokenizer = _load_pretrained("AutoTokenizer", name, **options)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer files. Save the tokenizer beside the weights.")
    return tokenizer


def load_preprocessor(name: str | Path, modality: str, **options: Any) -> Any:
    """Return the model's tokenizer, image processor or audio feature extractor."""
    if modality == "text":
        return load_tokenizer(name, **options)
    auto_class_name = "AutoImageProcessor" if modality == "image" else "AutoFeatureExtractor"
    return _load_pretrained(auto_class_name, name, **options)


def _cast_except_layer_norms(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Cast in place. Rounding a norm's weights would bias all tokens alike, even after pooling."""
    for module in model.modules():
        if not isinstance(module, torch.nn.LayerNorm):
            for weight in module.parameters(recurse=False):
                weight.data = weight.data.to(dtype)
    model.config.dtype = dtype


def _load_complete_checkpoint(
    auto_class_name: str, name: str | Path, **options: Any
) -> PreTrainedModel:
    """Return the model from safetensors files. Raises if a weight would be left random."""
    can_generate = auto_class_name.endswith(("CausalLM", "ImageTextToText"))
    filenames = MODEL_FILES + GENERATION_FILES if can_generate else MODEL_FILES
    with isolate_loading():
        prefetch_model_files(name, filenames, options.get("revision"))
    # Otherwise transformers asks a remote service to convert pickled weights, and loads its copy.
    with override_entries(os.environ, {"DISABLE_SAFETENSORS_CONVERSION": "1"}):
        model, loading_info = _load_pretrained(
            auto_class_name, name, output_loading_info=True, use_safetensors=True, **options
        )
    missing_keys = sorted(key for key in loading_info["missing_keys"] if not is_pooler_weight(key))
    if missing_keys:
        raise InputError(
            f"{name} has no weights for {missing_keys[0]}, which would be left random. "
            f"Choose a checkpoint that {auto_class_name} loads completely."
        )
    return model


def load_weights(
    name: str | Path,
    config: PreTrainedConfig,
    auto_class_name: str,
    device: str | Mapping[str, Any] | None,
    precision: str,
    **options: Any,
) -> PreTrainedModel:
    """Return the model in `precision`, however it was saved, by default on the best device.

    A `device` of "auto", or a mapping, is a `device_map` that spreads the model over devices.
    """
    require_choice("precision", precision, PRECISIONS)
    is_device_map = device == "auto" or isinstance(device, Mapping)
    if is_device_map:
        if not find_spec("accelerate"):
            raise InputError(
                f"`device` is {device!r}, and spreading a model over devices needs the "
                "`accelerate` package. Install it, or name one device."
            )
        options["device_map"] = device
    device = device or select_default_device()
    dtype = getattr(torch, precision)
    # The packed forward pass keeps its residual stream and its layer norms in float32.
    is_packable = str(device) == "cpu" and config.model_type in ATTENTION_LAYOUTS
    loading_dtype = torch.float32 if is_packable else dtype
    model = _load_complete_checkpoint(auto_class_name, name, dtype=loading_dtype, **options)
    if is_packable:
        _cast_except_layer_norms(model, dtype)
    if is_device_map:
        return model
    try:
        return model.to(device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use device {device!r}: {error}. Try `device: cpu`.") from error


def select_default_device() -> str:
    """Return the first available device of "cuda", "mps" and "cpu"."""
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def unwrap_model(wrapper: Any) -> tuple[PreTrainedModel, Any]:
    """Return the transformers model inside `wrapper`, and the wrapper's tokenizer or None."""
    module = wrapper
    if isinstance(wrapper, Envoy):
        if not getattr(wrapper, "dispatched", True):
            wrapper.dispatch()  # nnsight loads weights lazily, as its own first trace would
        module = wrapper._module
    if isinstance(module, torch.nn.Module):
        for submodule in module.modules():
            if isinstance(submodule, PreTrainedModel):
                return submodule, getattr(wrapper, "tokenizer", None)
    raise InputError(
        "`model` must be a hub name, a directory, or a transformers, nnsight or "
        f"sentence-transformers model, not {type(wrapper).__name__}."
    )
