"""Finds the backbone, blocks and head of a transformers model, whatever its architecture."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from causalab_concepts.core.signatures import get_signature
from causalab_concepts.core.sites import Layer
from causalab_concepts.errors import InputError

HeadType = Literal["CausalLM", "SequenceClassification", ""]
Modality = Literal["text", "image", "audio"]


def infer_head_type(class_name: str, config: PreTrainedConfig) -> HeadType:
    """Return the type of output head of the model class `class_name`, or "" if it has neither."""
    if class_name.endswith("ForConditionalGeneration") and not config.is_encoder_decoder:
        return "CausalLM"  # a multimodal wrapper around a decoder
    if class_name.endswith(("ForCausalLM", "LMHeadModel")):
        return "CausalLM"
    if class_name.endswith("ForSequenceClassification"):
        return "SequenceClassification"
    return ""


def _get_checkpoint_class_name(config: PreTrainedConfig) -> str:
    return config.architectures[0] if config.architectures else ""


def get_checkpoint_head_type(config: PreTrainedConfig) -> HeadType:
    """Return the type of output head with which a checkpoint was saved."""
    return infer_head_type(_get_checkpoint_class_name(config), config)


def get_auto_class_name(config: PreTrainedConfig, with_head: bool) -> str:
    """Return the name of the transformers class that loads a checkpoint, with its head or not."""
    class_name = _get_checkpoint_class_name(config)
    head_type = get_checkpoint_head_type(config)
    if with_head and head_type:
        if class_name.endswith("ForConditionalGeneration"):
            return "AutoModelForImageTextToText"
        return f"AutoModelFor{head_type}"
    if class_name.endswith("T5EncoderModel"):
        return "AutoModelForTextEncoding"
    return "AutoModel"


def get_hidden_states(output: Any) -> torch.Tensor:
    """Return the hidden states in a module's `output`: a tensor, a tuple or a ModelOutput."""
    return output if isinstance(output, torch.Tensor) else output[0]


def replace_hidden_states(output: Any, hidden_states: torch.Tensor) -> Any:
    """Return a container of the same type as `output` that holds `hidden_states` instead."""
    if isinstance(output, torch.Tensor):
        return hidden_states
    if isinstance(output, tuple | list):
        return type(output)((hidden_states, *output[1:]))
    fields = dict(output)
    first_field = next(iter(output))
    fields[first_field] = hidden_states
    return type(output)(**fields)


def get_backbone_config(config: PreTrainedConfig) -> PreTrainedConfig:
    """Return the configuration of the submodel that reads the input."""
    if config.is_encoder_decoder and "encoder" in config.sub_configs:
        config = config.encoder
    return config.get_text_config()


def count_blocks(config: PreTrainedConfig) -> int:
    """Return the number of transformer blocks that an input passes through."""
    block_count = getattr(get_backbone_config(config), "num_hidden_layers", None)
    if not isinstance(block_count, int):
        raise InputError(
            f"The configuration of this {config.model_type} model has no single "
            f"`num_hidden_layers` (got {block_count!r}), so its layers cannot be numbered. Choose "
            "another model."
        )
    return block_count


def count_attention_heads(config: PreTrainedConfig) -> int:
    """Return the number of attention heads in each block, or 0 if the model has none."""
    return int(getattr(get_backbone_config(config), "num_attention_heads", 0))


def validate_layers(layers: Layer | Sequence[Layer], block_count: int) -> tuple[Layer, ...]:
    """Return `layers` as a tuple of distinct Python integers and "last", in the order given."""
    is_scalar = isinstance(layers, str) or not hasattr(layers, "__iter__")
    requested_layers: list[Any] = [layers] if is_scalar else list(layers)  # type: ignore[arg-type]
    valid_layers: list[Layer] = [*range(-1, block_count), "last"]
    remedy = (
        f"This model has blocks 0 to {block_count - 1}; -1 is the embedding output and `last` "
        "the final hidden state."
    )
    if not requested_layers:
        raise InputError(f"`layers` must list at least one layer, got {layers}. {remedy}")
    if len(set(requested_layers)) < len(requested_layers):
        raise InputError(f"`layers` must be distinct, got {layers}. {remedy}")
    if any(layer not in valid_layers for layer in requested_layers):
        raise InputError(f"`layers` must be layers of the model, got {layers}. {remedy}")
    return tuple(valid_layers[valid_layers.index(layer)] for layer in requested_layers)


def validate_head_index(head: int | None, config: PreTrainedConfig) -> None:
    """Raise unless `head` is None or the index of one of the model's attention heads."""
    if head is None:
        return
    head_count = count_attention_heads(config)
    if head >= head_count:
        raise InputError(f"head is {head}, but this model has {head_count} heads, counted from 0.")


def _is_text_submodel(module: nn.Module) -> bool:
    if not isinstance(module, PreTrainedModel):
        return False
    return "input_ids" in get_signature(type(module).forward).parameters


def _find_text_submodel(module: nn.Module) -> nn.Module | None:
    """Return the child of `module` that reads token ids, or None if there is no single one."""
    children = dict(module.named_children())
    for name in ("language_model", "text_model"):
        if name in children:
            return children[name]
    candidates = [child for child in children.values() if _is_text_submodel(child)]
    return candidates[0] if len(candidates) == 1 else None


def get_backbone(model: PreTrainedModel) -> nn.Module:
    """Return the submodule of `model` that maps token ids to final hidden states."""
    backbone = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    # A wrapper may call its inner model directly, so take the innermost that reads token ids.
    while True:
        submodel = _find_text_submodel(backbone)
        if submodel is None:
            return backbone
        backbone = submodel


def find_blocks(model: PreTrainedModel) -> nn.ModuleList | None:
    """Return the model's blocks, or None if they are not separate modules (ALBERT shares one)."""
    block_count = count_blocks(model.config)
    for module in get_backbone(model).modules():
        if not isinstance(module, nn.ModuleList) or len(module) != block_count:
            continue
        # Funnel keeps a list of lists, whose items never run as modules.
        if not any(isinstance(child, nn.ModuleList) for child in module):
            return module
    return None


def get_no_cache_options(backbone: nn.Module) -> dict[str, bool]:
    """Return the keyword argument that disables the key-value cache, if `backbone` accepts it."""
    parameters = get_signature(type(backbone).forward).parameters
    accepts_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if accepts_any or "use_cache" in parameters:
        return {"use_cache": False}
    return {}


def get_modality(config: PreTrainedConfig) -> Modality:
    """Return the type of input that the model reads."""
    if hasattr(config, "num_mel_bins"):
        return "audio"
    if hasattr(get_backbone_config(config), "vocab_size"):
        return "text"
    return "image"


def estimate_block_flops(config: PreTrainedConfig) -> int:
    """Return the approximate number of floating-point operations per block and token."""
    return 24 * get_backbone_config(config).hidden_size ** 2


def build_additive_mask(is_visible: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return the (rows, 1, queries, keys) mask that transformers adds to attention scores.

    `is_visible` is a boolean tensor of shape (rows, queries, keys).
    """
    mask = torch.zeros(is_visible.shape, dtype=dtype, device=is_visible.device)
    return mask.masked_fill_(~is_visible, torch.finfo(dtype).min)[:, None]


def compute_selected_logits(
    output_layer: Any, hidden_states: torch.Tensor, token_ids: torch.Tensor
) -> torch.Tensor:
    """Return the (..., len(token_ids)) logits of `token_ids`, without those of other tokens."""
    token_ids = token_ids.to(output_layer.weight.device)
    weight = output_layer.weight[token_ids].detach()
    bias = None if output_layer.bias is None else output_layer.bias[token_ids].detach()
    return nn.functional.linear(hidden_states, weight, bias)
