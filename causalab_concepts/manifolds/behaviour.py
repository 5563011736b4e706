"""The behaviour manifold: a spline through a concept's mean output distributions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.errors import InputError
from causalab_concepts.manifolds.splines import Spline
from causalab_concepts.manifolds.values import ConceptValues

PROBABILITY_SUM_TOLERANCE = 1e-4


def validate_distributions(probabilities: ArrayLike) -> np.ndarray:
    """Return `probabilities` as an (n, outputs) matrix, each row of which is a distribution."""
    matrix = validate_matrix(probabilities, "probabilities")
    if matrix.min() < 0:
        raise InputError(f"`probabilities` must not be negative, got {matrix.min():.4g}.")
    row_sums = matrix.sum(axis=1)
    invalid_sums = row_sums[~np.isclose(row_sums, 1, atol=PROBABILITY_SUM_TOLERANCE)]
    if len(invalid_sums):
        raise InputError(
            f"Each row of `probabilities` must sum to 1, got {invalid_sums[0]:.4g}. Add a column "
            "for all other outputs."
        )
    return matrix


@dataclass(frozen=True, eq=False, repr=False)
class BehaviourManifold:
    """A spline through the values' mean output distributions, in Hellinger coordinates √p."""

    values: ConceptValues
    spline: Spline

    def compute_distributions(self, coordinates: ArrayLike) -> np.ndarray:
        """Return the (n, outputs) distributions at intrinsic `coordinates`."""
        return self.spline(np.reshape(coordinates, (-1, self.values.coordinate_count))) ** 2

    def distance(self, probabilities: ArrayLike) -> np.ndarray:
        """Return each distribution's Hellinger distance to the manifold, from 0 to 1."""
        points = np.sqrt(validate_distributions(probabilities))
        return np.linalg.norm(points - self.spline.project_points(points), axis=1) / 2**0.5

    def path(self, start: Any, end: Any, steps: int = 20) -> np.ndarray:
        """Return the (steps, outputs) distributions from the value `start` to the value `end`."""
        start_knot = self.values.get_knot(start)
        end_knot = self.values.get_knot(end)
        return self.spline.sample_path(start_knot, end_knot, steps) ** 2
