"""The activation manifold, a spline through a concept's centroids, and routes along it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist, squareform

from causalab_concepts.core.activations import get_activation_source
from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.core.model_identity import ModelIdentity, require_same_source
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.manifolds.geodesics import solve_density_geodesic
from causalab_concepts.manifolds.splines import Spline, compute_path_length
from causalab_concepts.manifolds.values import ConceptValues
from causalab_concepts.steering.closed_form import clamp
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.steering.steps import Provenance, Step
from causalab_concepts.subspace.result import Subspace

MODEL_FREE_GEOMETRIES = ("linear", "spline", "density")
MIN_PATH_STEPS = 3
DEFAULT_RELATIVE_BANDWIDTH = 0.15  # As a fraction of the values' spacing.


@dataclass(frozen=True, eq=False, repr=False)
class Manifold:
    """A spline through the centroids of a concept's values, in the coordinates of `basis`.

    Attributes:
        basis: (d, k) orthonormal axes.
        complement_mean: (d,) the mean of the activations' component outside `basis`.
        source: The model and site of the activations, if they record one.
        subspace: The subspace that gave `basis`, or None for principal components.
    """

    values: ConceptValues
    spline: Spline
    basis: np.ndarray
    complement_mean: np.ndarray
    source: ModelIdentity | None
    subspace: Subspace | None

    @cached_property
    def centroids(self) -> np.ndarray:
        """The (values, k) point of each value on the manifold."""
        return self.spline(self.values.knots)

    @cached_property
    def spacing(self) -> float:
        """The median distance from a value to its nearest neighbour."""
        sorted_distances = np.sort(squareform(pdist(self.centroids)), axis=1)
        return float(np.median(sorted_distances[:, 1]))  # Column 0 is each value itself.

    def _reconstruct_activations(self, points: np.ndarray) -> np.ndarray:
        """Return the (n, d) activations of (n, k) `points` in the basis."""
        return points @ self.basis.T + self.complement_mean

    def check(self, activations: ArrayLike) -> np.ndarray:
        """Return `activations` as an (n, d) matrix, after checking their source and width."""
        require_same_source(
            self.source, get_activation_source(activations), "The activations and the manifold"
        )
        matrix = validate_matrix(activations, "The activation array")
        if matrix.shape[1] != len(self.basis):
            raise InputError(
                f"`activations` must have the manifold's {len(self.basis)} dimensions, got "
                f"{matrix.shape[1]}."
            )
        return matrix

    def s(self, u: ArrayLike) -> np.ndarray:
        """Return the (n, d) activations at the intrinsic coordinates `u`."""
        coordinates = np.asarray(u, float).reshape(-1, self.values.coordinate_count)
        return self._reconstruct_activations(self.spline(coordinates))

    def s_inverse(self, activations: ArrayLike) -> np.ndarray:
        """Return the intrinsic coordinates of the nearest points: (n,) for a curve, or (n, 2)."""
        points = self.check(activations) @ self.basis
        coordinates = self.spline.find_nearest_coordinates(points)
        return coordinates[:, 0] if coordinates.shape[1] == 1 else coordinates

    def route(
        self, start: Any, end: Any, steps: int = 20, geometry: str = "spline", **options: Any
    ) -> Route:
        """Return the route from the value `start` to the value `end`.

        Args:
            geometry: "linear", "spline" or "density". A `PathExperiment` adds "pullback".
            options: For "density", `bandwidth` and `max_iterations`.
        """
        require_choice("geometry", geometry, MODEL_FREE_GEOMETRIES)
        start_index = self.values.get_index(start)
        end_index = self.values.get_index(end)
        if steps < MIN_PATH_STEPS:
            raise InputError(f"`steps` must be at least {MIN_PATH_STEPS}, got {steps}.")
        if start_index == end_index:
            raise InputError(f"`start` and `end` must be two different values, got {end!r} twice.")
        knots = self.values.knots
        points = self.spline.sample_path(knots[start_index], knots[end_index], steps)
        if geometry == "linear":
            points = np.linspace(points[0], points[-1], steps)
        elif geometry == "density":
            options.setdefault("bandwidth", DEFAULT_RELATIVE_BANDWIDTH * self.spacing)
            points = solve_density_geodesic(self.spline, points, **options)
        return Route(self, points)

    def path(
        self, start: Any, end: Any, steps: int = 20, geometry: str = "spline", **options: Any
    ) -> np.ndarray:
        """Return the (steps, d) activations along `route`. They differ only inside the basis."""
        return self._reconstruct_activations(self.route(start, end, steps, geometry, **options).z)

    def __repr__(self) -> str:
        verdict = self.subspace.verdict if self.subspace else "principal components, no verdict"
        return f"Manifold({len(self.values.names)} values, k={self.basis.shape[1]}, {verdict})"


@dataclass(frozen=True, eq=False)
class Route:
    """A path, as (steps, k) coordinates `z` in the basis. A dose of 0 is its start, 1 its end."""

    manifold: Manifold
    z: np.ndarray

    @property
    def length(self) -> float:
        return compute_path_length(self.z)

    def at(self, fraction: float) -> SteeringMap:
        """Return the map that clamps the coordinates to this point of the path, and preserves R."""
        if not 0 <= fraction <= 1:
            raise InputError(f"A dose along a path, `fraction`, is from 0 to 1, got {fraction}.")
        step_fractions = np.linspace(0, 1, len(self.z))
        point = np.array([np.interp(fraction, step_fractions, axis) for axis in self.z.T])
        if self.manifold.subspace:
            return clamp(self.manifold.subspace, point)
        source = self.manifold.source
        if source is None:
            raise InputError(
                "The manifold does not record its layer. To steer, fit it on an Encoder's output."
            )
        if source.normalize:
            raise InputError(
                "The manifold was fitted on normalised activations. To steer, fit it on an "
                "Encoder's output with `normalize=False`."
            )
        source.get_editable_site()  # Raises unless the activations come from one site.
        provenance = Provenance(source=source, verdict=None)
        return SteeringMap((Step(self.manifold.basis, -np.eye(len(point)), point, provenance),))

    def realised(self, coordinates: np.ndarray, _base_coordinates: np.ndarray) -> np.ndarray:
        """Return the realised dose of (n, k) `coordinates`: the fraction at the nearest step.

        A row of NaN gives NaN.
        """
        distances = np.linalg.norm(coordinates[:, None] - self.z, axis=2)
        fractions = distances.argmin(axis=1) / (len(self.z) - 1)
        return np.where(np.isnan(distances[:, 0]), np.nan, fractions)
