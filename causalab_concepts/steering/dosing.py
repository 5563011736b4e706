"""What a dose means: the map at each dose, its unit, and the doses that "auto" tries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from causalab_concepts.errors import InputError
from causalab_concepts.steering.map_names import ERASURE_MAP_NAMES
from causalab_concepts.steering.maps import SteeringMap

AUTOMATIC_DOSE_MAGNITUDES = (0.5, 1, 2, 3, 4, 6, 8, 12, 16)
AUTOMATIC_PATH_FRACTIONS = (0.25, 0.5, 0.75, 1)


class Dosing(Protocol):
    """A map for each dose. A route along a manifold is one, with doses from 0 to 1."""

    @property
    def length(self) -> float:
        """The distance that a dose of 1 moves the coordinates Z."""

    def at(self, dose: float, /) -> SteeringMap:
        """Return the map at `dose`."""

    def realised(self, coordinates: np.ndarray, unsteered_coordinates: np.ndarray, /) -> np.ndarray:
        """Return the (n,) doses that texts show, from their (n, k) Z with and without steering."""


@dataclass(frozen=True)
class LinearDosing:
    """A `Dosing` by multiples of `unit_map`, measured in units of the (k,) `typical_edit`."""

    unit_map: SteeringMap
    typical_edit: np.ndarray

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.typical_edit))

    def at(self, dose: float) -> SteeringMap:
        return dose * self.unit_map

    def realised(self, coordinates: np.ndarray, unsteered_coordinates: np.ndarray) -> np.ndarray:
        return (coordinates - unsteered_coordinates) @ self.typical_edit / self.length**2


def build_automatic_dose_schedule(steering_map: SteeringMap | Dosing | str) -> list[float]:
    """Return the nonzero doses that `doses="auto"` tries, in order of increasing magnitude."""
    if steering_map in ERASURE_MAP_NAMES:
        return [1]
    if not isinstance(steering_map, str | SteeringMap):
        return list(AUTOMATIC_PATH_FRACTIONS)
    schedule: list[float] = []
    for magnitude in AUTOMATIC_DOSE_MAGNITUDES:
        schedule.extend([magnitude, -magnitude])
    return schedule


def require_finite_doses(doses: Sequence[float]) -> None:
    """Raise `InputError` if any dose is infinite or NaN."""
    if not np.isfinite(doses).all():
        raise InputError(f"`doses` must contain only finite doses, got {list(doses)}.")
