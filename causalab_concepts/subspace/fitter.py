"""A subspace method bound to its settings, which the diagnostics call on many samples."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from causalab_concepts.errors import InputError
from causalab_concepts.subspace.geometry import orthonormalize_columns
from causalab_concepts.subspace.pair_sample import PairSample

# Called as `method(pairs, k, **options)`. It returns a (d, k) array.
SubspaceMethod = Callable[..., np.ndarray]


@dataclass(frozen=True)
class BasisFitter:
    """A method with its settings.

    With a `layer_count` above 1, each of the concatenated layers gets k axes, and the basis is
    block-diagonal (§4.5).
    """

    method: SubspaceMethod
    k: int
    options: Mapping[str, Any] = field(default_factory=dict)
    layer_count: int = 1

    def __call__(self, pairs: PairSample) -> np.ndarray:
        """Return a (d, k × layer_count) orthonormal basis, oriented from negative to positive."""
        layer_width = pairs.width // self.layer_count
        basis = np.zeros((pairs.width, self.k * self.layer_count))
        for index in range(self.layer_count):
            rows = slice(index * layer_width, (index + 1) * layer_width)
            columns = slice(index * self.k, (index + 1) * self.k)
            layer_pairs = pairs.layers([index], self.layer_count)
            basis[rows, columns] = self._fit_layer_basis(layer_pairs)
        signs = np.where(pairs.edit @ basis < 0, -1, 1)
        return basis * signs

    def _fit_layer_basis(self, pairs: PairSample) -> np.ndarray:
        axes = np.asarray(self.method(pairs, self.k, **self.options), np.float64)
        expected_shape = (pairs.width, self.k)
        if axes.shape != expected_shape:
            raise InputError(f"`method` must return shape {expected_shape}, got {axes.shape}.")
        if not np.isfinite(axes).all():
            raise InputError("`method` must return finite values, got NaN or infinity.")
        return orthonormalize_columns(axes)
