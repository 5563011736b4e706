"""A smooth map s from one or two intrinsic coordinates to points, and its inverse."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline, RBFInterpolator, make_smoothing_spline
from scipy.spatial import KDTree

from causalab_concepts.errors import InputError

MIN_SMOOTHING_KNOT_COUNT = 5
SMOOTHING_CYCLES_PER_SIDE = 3
FINITE_DIFFERENCE_STEP = 1e-5  # As a fraction of a coordinate's range.
GAUSS_NEWTON_STEP_COUNT = 6
MIN_CURVE_GRID_SIZE = 400
CURVE_GRID_POINTS_PER_KNOT = 20
SURFACE_GRID_SIZE = 80  # For each coordinate.

# From (n, 1 or 2) intrinsic coordinates to (n, k) points.
Interpolator = Callable[[np.ndarray], np.ndarray]


def embed_periodic_coordinates(coordinates: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Return the cosines, then the sines, of the columns whose period is positive."""
    is_periodic = periods > 0
    angles = 2 * np.pi * coordinates[:, is_periodic] / periods[is_periodic]
    return np.hstack([np.cos(angles), np.sin(angles)])


def compute_path_length(points: np.ndarray) -> float:
    """Return the Euclidean length of the polyline through (steps, k) `points`."""
    return float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum())


def _smooth_curve_points(
    knots: np.ndarray, points: np.ndarray, period: float, smoothing: float
) -> np.ndarray:
    """Return the (values, k) fitted values of a cubic smoothing spline at the sorted `knots`."""
    if period:  # Copies of the cycle on both sides approximate a periodic boundary condition.
        cycles = np.arange(-SMOOTHING_CYCLES_PER_SIDE, SMOOTHING_CYCLES_PER_SIDE + 1)
    elif len(knots) < MIN_SMOOTHING_KNOT_COUNT:
        raise InputError(
            f"`smoothing` needs {MIN_SMOOTHING_KNOT_COUNT} values or more, got {len(knots)}. Set "
            "it to 0."
        )
    else:
        cycles = np.zeros(1, int)
    tiled_knots = (cycles[:, None] * period + knots).ravel()
    penalty = smoothing * np.diff(knots).mean() ** 3
    smoothed_columns = []
    for column in points.T:
        spline = make_smoothing_spline(tiled_knots, np.tile(column, len(cycles)), lam=penalty)
        smoothed_columns.append(spline(knots))
    return np.column_stack(smoothed_columns)


class Spline:
    """A cubic smoothing spline for a curve, or a thin-plate spline for a surface.

    Args:
        knots: (values, 1 or 2) intrinsic coordinates.
        points: (values, k) the point at each knot.
        periods: The period of each coordinate, or 0 for an open one.
        smoothing: 0 interpolates `points`.
        on_sphere: Keep every point non-negative and of unit length.

    Attributes:
        extents: The period of each coordinate or, if it is open, the range of its knots.
    """

    def __init__(
        self,
        knots: np.ndarray,
        points: np.ndarray,
        periods: Sequence[float],
        smoothing: float = 0,
        on_sphere: bool = False,
    ) -> None:
        self.knots = knots
        self.periods = np.asarray(periods, float)
        self.on_sphere = on_sphere
        self.is_periodic = self.periods > 0
        self._lower_bounds = knots.min(axis=0)
        self._upper_bounds = knots.max(axis=0)
        knot_ranges = self._upper_bounds - self._lower_bounds
        self.extents = np.where(self.is_periodic, self.periods, knot_ranges)
        if knots.shape[1] == 1:
            self._interpolate = self._fit_curve(points, smoothing)
        else:
            self._interpolate = self._fit_surface(points, smoothing)

    def _fit_curve(self, points: np.ndarray, smoothing: float) -> Interpolator:
        period = self.periods[0]
        order = np.argsort(self.knots[:, 0])
        knots = self.knots[order, 0]
        points = points[order]
        if smoothing:
            points = _smooth_curve_points(knots, points, period, smoothing)
        if period:
            knots = np.r_[knots, knots[0] + period]
            points = np.vstack([points, points[0]])
        curve = CubicSpline(knots, points, bc_type="periodic" if period else "natural")
        return lambda coordinates: curve(coordinates[:, 0])

    def _fit_surface(self, points: np.ndarray, smoothing: float) -> Interpolator:
        try:
            features = self._embed_surface_coordinates(self.knots)
            surface = RBFInterpolator(features, points, smoothing=smoothing)
        except (ValueError, np.linalg.LinAlgError) as error:
            raise InputError(
                f"The values in `labels` do not span two dimensions: {error}"
            ) from error
        return lambda coordinates: surface(self._embed_surface_coordinates(coordinates))

    def _embed_surface_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        """Return open coordinates scaled to [0, π], and periodic ones on the unit circle."""
        scaled = (coordinates - self._lower_bounds) / self.extents * np.pi
        periodic_features = embed_periodic_coordinates(coordinates, self.periods)
        return np.hstack([scaled[:, ~self.is_periodic], periodic_features])

    def __call__(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the (n, k) points at (n, 1 or 2) intrinsic `coordinates`."""
        points = self._interpolate(coordinates)
        if self.on_sphere:
            points = np.maximum(points, 0)
            points /= np.linalg.norm(points, axis=1, keepdims=True)
        return points

    def compute_displacement(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Return end − start: the shorter way around a periodic coordinate, forwards on a tie."""
        displacement = end - start
        half_period = self.extents / 2
        wrapped = half_period - (half_period - displacement) % self.extents
        return np.where(self.is_periodic, wrapped, displacement)

    def sample_path(self, start: np.ndarray, end: np.ndarray, step_count: int) -> np.ndarray:
        """Return (step_count, k) points, evenly spaced in the intrinsic coordinates."""
        fractions = np.linspace(0, 1, step_count)[:, None]
        return self(start + fractions * self.compute_displacement(start, end))

    @cached_property
    def grid(self) -> np.ndarray:
        """The (n, 1 or 2) intrinsic coordinates of a fine grid over the whole domain."""
        coordinate_count = len(self.extents)
        if coordinate_count == 1:
            size = max(MIN_CURVE_GRID_SIZE, CURVE_GRID_POINTS_PER_KNOT * len(self.knots))
        else:
            size = SURFACE_GRID_SIZE
        axes = np.linspace(self._lower_bounds, self._lower_bounds + self.extents, size).T
        return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, coordinate_count)

    @cached_property
    def _grid_tree(self) -> KDTree:
        return KDTree(self(self.grid))

    def _project_to_domain(self, coordinates: np.ndarray) -> np.ndarray:
        """Return `coordinates` with periodic ones wrapped and open ones clipped."""
        wrapped = self._lower_bounds + (coordinates - self._lower_bounds) % self.extents
        clipped = np.clip(coordinates, self._lower_bounds, self._upper_bounds)
        return np.where(self.is_periodic, wrapped, clipped)

    def find_nearest_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Return the (n, 1 or 2) coordinates at which the spline is nearest to (n, k) `points`.

        The search starts from the nearest grid point, and takes Gauss-Newton steps.
        """
        distances, grid_indices = self._grid_tree.query(points)
        coordinates = self.grid[grid_indices]
        offsets = np.diag(FINITE_DIFFERENCE_STEP * self.extents)
        for _ in range(GAUSS_NEWTON_STEP_COUNT):
            current_points = self(coordinates)
            tangents = np.stack(
                [self(coordinates + offset) - current_points for offset in offsets], axis=2
            )
            residuals = points - current_points
            update = (np.linalg.pinv(tangents) @ residuals[..., None])[..., 0] @ offsets
            candidates = self._project_to_domain(coordinates + update)
            candidate_distances = np.linalg.norm(self(candidates) - points, axis=1)
            is_closer = candidate_distances < distances
            coordinates = np.where(is_closer[:, None], candidates, coordinates)
            distances = np.minimum(candidate_distances, distances)
        return self._project_to_domain(coordinates)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return the point on the spline that is nearest to each of (n, k) `points`."""
        return self(self.find_nearest_coordinates(points))
