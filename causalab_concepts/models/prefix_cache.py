"""A key-value cache of text prefixes that any number of suffixes can attend to."""

from typing import Any

import torch
from transformers import DynamicCache

from causalab_concepts.core.signatures import get_signature


class PrefixCache(DynamicCache):
    """A key-value cache that its first forward pass fills and that later passes only read."""

    def __init__(self) -> None:
        super().__init__()
        self._keys_by_layer: dict[int, torch.Tensor] = {}
        self._values_by_layer: dict[int, torch.Tensor] = {}

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer_idx: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the prefix's keys and values followed by these, each (rows, heads, tokens, d).

        The first call for a layer stores `keys` and `values` as the prefix.
        """
        if layer_idx not in self._keys_by_layer:
            self._keys_by_layer[layer_idx] = keys
            self._values_by_layer[layer_idx] = values
            return keys, values
        all_keys = torch.cat([self._keys_by_layer[layer_idx], keys], dim=2)
        all_values = torch.cat([self._values_by_layer[layer_idx], values], dim=2)
        return all_keys, all_values


def get_cache_argument_name(model: torch.nn.Module) -> str:
    """Return the keyword by which `model.forward` takes a key-value cache.

    transformers is renaming this argument, one model family at a time.
    """
    parameters = get_signature(type(model).forward).parameters
    return "cache" if "cache" in parameters else "past_key_values"
