"""`SteeringMap`: a composition of affine steps at one or more sites of a model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.sites import Layer, Site, sort_distinct_sites
from causalab_concepts.errors import InputError, NoSubspaceError
from causalab_concepts.steering.map_files import load_steps, save_steps, write_control_vector
from causalab_concepts.steering.steps import Array, Step


@dataclass(frozen=True, eq=False)
class SteeringMap:
    """Affine steps at one or more layers of one model.

    `a + b` applies both, in that order where they share a layer. `0.5 * a` moves each hidden state
    half as far, and `0 * a` is the identity.

    Calling one on (..., d) hidden states, as an array or a tensor, returns the mapped states.

    Examples:
        >>> both = 0.5 * cc.shift(praise) + cc.shift(praise, 1.5)
        >>> reloaded = cc.SteeringMap.load(both.save("map"))
        >>> np.allclose(reloaded(np.zeros(768)), cc.shift(praise, 2)(np.zeros(768)))
        True
    """

    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        if not self.steps:
            raise InputError("`steps` must contain at least one step, got none.")
        for step in self.steps:
            if not self.source.has_same_model(step.provenance.source):
                raise InputError(
                    f"These maps were fitted on different models ({self.source.model} and "
                    f"{step.provenance.source.model}), and cannot be combined."
                )
        for step in self.steps:
            if step.provenance.verdict == "none" and not step.provenance.allow_rejected:
                raise NoSubspaceError("This map comes from a subspace that Stage 1 rejected.")

    @cached_property
    def sites(self) -> list[Site]:
        """The sites that it edits, in the order that a forward pass reaches them."""
        return sort_distinct_sites(step.site for step in self.steps)

    @property
    def layers(self) -> list[Layer]:
        """The distinct layers of `sites`."""
        return list(dict.fromkeys(site.layer for site in self.sites))

    @property
    def source(self) -> ModelIdentity:
        """The model and site of the activations that its first step was fitted on."""
        return self.steps[0].provenance.source

    @property
    def waiting(self) -> bool:
        """Whether `steer` has yet to calibrate it on its model's token activations."""
        return any(step.provenance.texts for step in self.steps)

    @property
    def exploratory(self) -> bool:
        """Whether any step lacks a subspace with the verdict `clean`."""
        return any(step.provenance.verdict != "clean" for step in self.steps)

    def __call__(self, states: Array, layer: Layer | Site | None = None) -> Array:
        """Map (..., d) `states` of a layer or a Site. A map with one site needs no `layer`."""
        matching_sites = [site for site in self.sites if layer in (None, site, site.layer)]
        if len(matching_sites) != 1:
            raise InputError(
                f"`layer` must select one site of this map, got {layer!r}. The map is for "
                f"{self._format_sites()}. Pass one of these layers, or one of its `sites`."
            )
        for step in self.steps:
            if step.site == matching_sites[0]:
                states = step(states)
        return states

    def __add__(self, other: SteeringMap) -> SteeringMap:
        return SteeringMap(self.steps + other.steps)

    def __mul__(self, strength: float) -> SteeringMap:
        if not np.isfinite(strength):
            raise InputError(f"A map's `strength` must be a finite number, got {strength}.")
        return SteeringMap(tuple(step.scale_displacement(strength) for step in self.steps))

    __rmul__ = __mul__

    def save(self, path: str | Path) -> Path:
        """Write `<path>.safetensors` and `<path>.json`."""
        return save_steps(self.steps, path)

    def to_gguf(self, path: str | Path) -> Path:
        """Write a control vector for llama.cpp's --control-vector, which adds it to every token."""
        return write_control_vector(self.steps, Path(self.source.model).name, Path(path))

    @classmethod
    def load(cls, path: str | Path) -> SteeringMap:
        """Return the map that `save` wrote to `path`."""
        return cls(load_steps(path))

    def _format_sites(self) -> str:
        return "; ".join(str(site) for site in self.sites)

    def __repr__(self) -> str:
        return f"SteeringMap({self.source.model}, {self._format_sites()})"
