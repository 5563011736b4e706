"""One affine map at one site. In a subspace it costs O(dk) per token, and leaves R unchanged."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.sites import Site
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.diagnostics.record import Verdict
from causalab_concepts.subspace.result import Subspace

# A NumPy array or a torch tensor. The report imports this module, so it cannot import torch.
type Array = Any

FLOAT32_BYTES = 4


class Coefficients(NamedTuple):
    """The terms of the displacement U (A Wᵀh + b) of a hidden state h.

    Attributes:
        basis: U, (d, k). If None, the displacement is a · h + b for each neuron.
        slope: A, (k, k), or a, (d,), with no basis. If None, the displacement is constant.
        offset: b, (k,), or (d,) with no basis.
        dual_basis: W, (d, k), with WᵀU = I, which reads the coordinates. If None, it is U.
    """

    basis: Array | None
    slope: Array | None
    offset: Array
    dual_basis: Array | None = None


def compute_displacement(states: Array, coefficients: Coefficients, gate_sign: int = 0) -> Array:
    """Return the displacement of (..., d) `states`. A constant one is (d,), and ignores them.

    With a `gate_sign` of ±1, it is `gate_sign` × U ReLU(A Wᵀh + b).
    """
    basis, slope, offset, dual_basis = coefficients
    if basis is None:
        return offset if slope is None else states * slope + offset
    if slope is None:
        return offset @ basis.T
    coordinates = states @ (basis if dual_basis is None else dual_basis)
    coordinate_change = coordinates @ slope.T + offset
    if gate_sign:
        coordinate_change = gate_sign * coordinate_change * (coordinate_change > 0)
    return coordinate_change @ basis.T


class Provenance(BaseModel, frozen=True):
    """Where a step comes from. The field names are keys of a saved map.

    Attributes:
        source: The model and site of the activations that it was fitted on.
        verdict: That of its subspace, or None for a baseline that has no subspace.
        allow_rejected: Whether the user accepted a subspace with the verdict `none`.
        texts: The pairs' texts, if the step was fitted for pooled activations and still needs
            `calibrate_on_tokens`.
    """

    source: ModelIdentity
    verdict: Verdict | None
    allow_rejected: bool = False
    texts: tuple[str, ...] = ()


class LayerSubspace(NamedTuple):
    """A subspace at one layer, with the provenance of any step that is built from it."""

    subspace: Subspace
    provenance: Provenance


def split_subspace_by_layer(subspace: Subspace) -> list[LayerSubspace]:
    """Return `subspace` at each of its layers. Raises an error if one cannot be steered."""
    layer_subspaces = []
    for layer_subspace in subspace.layers.values() or [subspace]:
        is_layer_clean = layer_subspace.verdict == "clean"
        provenance = Provenance(
            source=layer_subspace.admitted(subspace.waived).steering_site(),
            verdict=subspace.verdict if is_layer_clean else layer_subspace.verdict,
            allow_rejected=subspace.waived,
        )
        layer_subspaces.append(LayerSubspace(layer_subspace, provenance))
    return layer_subspaces


@dataclass(frozen=True, eq=False)
class Step:
    """The map h + `compute_displacement`(h) at one site. `Coefficients` describes the arrays."""

    basis: np.ndarray | None
    slope: np.ndarray | None
    offset: np.ndarray
    provenance: Provenance
    dual_basis: np.ndarray | None = None
    gate_sign: int = 0
    _tensor_cache: dict[tuple[Any, ...], Coefficients] = field(
        default_factory=dict, init=False, repr=False
    )

    @cached_property
    def site(self) -> Site:
        return self.provenance.source.get_editable_site()

    @property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.basis, self.slope, self.offset, self.dual_basis)

    @property
    def arrays(self) -> dict[str, np.ndarray | None]:
        """The coefficients, under their keys in a saved map."""
        return {
            "basis": self.basis,
            "slope": self.slope,
            "offset": self.offset,
            "reader": self.dual_basis,
        }

    def __call__(self, states: Array) -> Array:
        """Return the mapped (..., d) `states`, with their type, dtype and device."""
        dimension = len(self.offset if self.basis is None else self.basis)
        if states.shape[-1] != dimension:
            raise InputError(
                f"`states` must have the map's {dimension} dimensions, got {states.shape[-1]}."
            )
        if isinstance(states, np.ndarray):
            displacement = compute_displacement(states, self.coefficients, self.gate_sign)
            return states + displacement.astype(states.dtype)
        upcast_states = states if states.element_size() >= FLOAT32_BYTES else states.float()
        coefficients = self._get_tensor_coefficients(upcast_states)
        displacement = compute_displacement(upcast_states, coefficients, self.gate_sign)
        return (upcast_states + displacement).to(states.dtype)

    def scale_displacement(self, strength: float) -> Step:
        """Return a step whose displacement is `strength` times this one's.

        A negative `strength` mirrors a gated step: it then moves states on the gate's other side.
        """
        return replace(
            self,
            slope=None if self.slope is None else strength * self.slope,
            offset=strength * self.offset,
            gate_sign=-self.gate_sign if strength < 0 else self.gate_sign,
        )

    def _get_tensor_coefficients(self, template: Array) -> Coefficients:
        """Return the coefficients as tensors like `template`, cached by device and dtype."""
        key = (template.device, template.dtype, template.is_inference())
        if key not in self._tensor_cache:
            tensors = [
                None if array is None else template.new_tensor(array) for array in self.coefficients
            ]
            self._tensor_cache[key] = Coefficients(*tensors)
        return self._tensor_cache[key]
