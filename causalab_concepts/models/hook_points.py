"""Resolves a `Site` to the module input or output that carries its activations."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from causalab_concepts.core.signatures import get_signature
from causalab_concepts.core.sites import RESIDUAL_STREAM, Site
from causalab_concepts.errors import InputError
from causalab_concepts.models.architecture import (
    count_attention_heads,
    find_blocks,
    get_backbone,
    get_hidden_states,
    replace_hidden_states,
    validate_head_index,
)
from causalab_concepts.models.nnsight_internals import transform_forward_output

StateTransform = Callable[[torch.Tensor], torch.Tensor]

# Names within a block, in order of preference: the module that ends the MLP, and the attention's
# output projection, which mixes the heads.
MLP_MODULE_NAMES = (
    "mlp", "feed_forward", "ffn", "block_sparse_moe", "output.dense", "fc2",
    "layer.1.DenseReluDense",
)  # fmt: skip
ATTENTION_PROJECTION_NAMES = (
    "self_attn.o_proj", "self_attn.out_proj", "self_attn.dense", "attn.c_proj", "attn.out_proj",
    "attention.dense", "attention.output.dense", "attention.attn.o", "attention.out_lin",
    "self_attention.dense", "attn.Wo", "attn.attention.out_proj", "layer.0.SelfAttention.o",
)  # fmt: skip


@dataclass(frozen=True)
class HookPoint:
    """The input or output of a module that carries the activations of `site`.

    Attributes:
        head_count: The number of equal slices of the last dimension, of which the site is one.
        block: For an MLP, its block. Some MLPs flatten rows and tokens into one dimension, so the
            (rows, tokens) shape of the block's latest input is recorded in `_shape`.
    """

    site: Site
    module: nn.Module
    side: Literal["input", "output"]
    head_count: int = 1
    block: nn.Module | None = None
    _shape: list[int] = field(default_factory=list)

    def track_input_shape(self) -> AbstractContextManager[Any]:
        """Start recording the shape of the block's input. Exiting the result stops that."""
        if self.block is None:
            return nullcontext()

        def record_shape(_: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            hidden_states = arguments[0] if arguments else options["hidden_states"]
            self._shape[:] = hidden_states.shape[:2]

        return self.block.register_forward_pre_hook(record_shape, with_kwargs=True)

    def _split_heads(self, module_value: Any) -> list[torch.Tensor]:
        states = get_hidden_states(module_value)
        is_flattened = states.ndim == 2 and self._shape and len(states) == prod(self._shape)
        if is_flattened:
            states = states.unflatten(0, self._shape)
        return list(states.chunk(self.head_count, -1))

    def extract_states(self, module_value: Any) -> torch.Tensor:
        """Return the site's (rows, tokens, d) states within the module's input or output."""
        return self._split_heads(module_value)[self.site.head or 0]

    def replace_states(self, module_value: Any, transform: StateTransform) -> Any:
        """Return the module's input or output, with `transform` applied to the site's states."""
        head_states = self._split_heads(module_value)
        head_index = self.site.head or 0
        head_states[head_index] = transform(head_states[head_index])
        states = head_states[0] if self.head_count == 1 else torch.cat(head_states, -1)
        original_shape = get_hidden_states(module_value).shape
        return replace_hidden_states(module_value, states.reshape(original_shape))

    @contextmanager
    def register_edit(self, transform: StateTransform) -> Iterator[None]:
        """Apply `transform` in every forward pass, before the user's hooks so that they see it."""

        def edit_output(output: Any) -> Any:
            return self.replace_states(output, transform)

        def edit_input(_: nn.Module, arguments: tuple[Any, ...]) -> Any:
            return self.replace_states(arguments, transform)

        with self.track_input_shape():
            edit: AbstractContextManager[Any]
            if self.side == "output":
                edit = transform_forward_output(self.module, edit_output)
            else:
                edit = self.module.register_forward_pre_hook(edit_input, prepend=True)
            with edit:
                yield


def get_site_columns(site: Site, config: PreTrainedConfig, width: int) -> slice:
    """Return the columns of `site` among the `width` columns of its whole component."""
    if site.head is None:
        return slice(0, width)
    head_width = width // count_attention_heads(config)
    return slice(site.head * head_width, (site.head + 1) * head_width)


def _find_component_module(block: nn.Module, site: Site) -> nn.Module | None:
    submodules = dict(block.named_modules())
    names = MLP_MODULE_NAMES if site.component == "mlp" else ATTENTION_PROJECTION_NAMES
    for name in names:
        if name in submodules:
            return submodules[name]
    return None


def resolve_hook_point(model: PreTrainedModel, site: Site) -> HookPoint:
    """Return the hook point of `site`, going by module names and signatures alone."""
    if site.layer == "last":
        return HookPoint(site, get_backbone(model), "output")
    model_name = model.name_or_path or type(model).__name__
    blocks = find_blocks(model)
    if blocks is None:
        raise InputError(
            f"{model_name} has no separate blocks, so layer {site.layer} cannot be read. Use "
            "`layers: last`."
        )
    block = blocks[max(site.layer, 0)]
    if site.component == RESIDUAL_STREAM:
        return HookPoint(site, block, "input" if site.layer == -1 else "output")
    validate_head_index(site.head, model.config)
    module = _find_component_module(block, site)
    if module is None:
        raise InputError(
            f"Layer {site.layer} of {model_name} has no {site.component}. Use {RESIDUAL_STREAM}."
        )
    if site.component == "mlp":
        if "residual" in get_signature(type(module).forward).parameters:
            # This MLP adds the residual stream itself, so hook its last linear layer.
            module = [child for child in module.children() if hasattr(child, "weight")][-1]
        return HookPoint(site, module, "output", block=block)
    if site.component == "attention":
        return HookPoint(site, module, "output")
    head_count = 1 if site.head is None else count_attention_heads(model.config)
    return HookPoint(site, module, "input", head_count)
