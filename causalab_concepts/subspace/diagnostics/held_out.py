"""Cross-validation: each pair's statistics in a subspace that was fitted without it."""

from dataclasses import dataclass

import numpy as np

from causalab_concepts.subspace.diagnostics.metrics import subtract_class_means
from causalab_concepts.subspace.fitter import BasisFitter
from causalab_concepts.subspace.geometry import normalize_rows
from causalab_concepts.subspace.independent_pairs import IndependentPairs
from causalab_concepts.subspace.pair_sample import PairSample


@dataclass(frozen=True)
class HeldOutStatistics:
    """Statistics of m pairs, each computed from a fit on the other folds.

    Attributes:
        movement: (m,) the pair's difference along the direction that the fit predicts for it.
        discriminant_margins: (m,) the same for a linear discriminant on all k coordinates.
        text_positions: (m, 2) both texts along that direction, from their expected midpoint.
        difference_squared_norms: (m,) the squared norm of the pair's difference in the subspace.
        within_class_squared_norms: (m,) the sum of both texts' squared distances from their class
            means, in the subspace.
    """

    movement: np.ndarray
    discriminant_margins: np.ndarray
    text_positions: np.ndarray
    difference_squared_norms: np.ndarray
    within_class_squared_norms: np.ndarray

    @property
    def separation(self) -> float:
        """The mean movement divided by the standard deviation of the text positions. At most 2."""
        standard_deviation = self.text_positions.std()
        if standard_deviation == 0:
            return 0.0
        return float(self.movement.mean() / standard_deviation)


def fit_class_positions(pairs: PairSample, basis: np.ndarray) -> np.ndarray:
    """Return (classes, k) positions that fit the pairs' differences by least squares."""
    positions, *_ = np.linalg.lstsq(pairs.contrasts, pairs.differences @ basis)
    return positions


def compute_movement(
    pairs: PairSample, basis: np.ndarray, class_positions: np.ndarray
) -> np.ndarray:
    """Return (m,) each pair's difference along the direction between its two classes' positions."""
    expected_directions = normalize_rows(pairs.contrasts @ class_positions)
    return ((pairs.differences @ basis) * expected_directions).sum(axis=1)


def compute_held_out_statistics(
    independent_pairs: IndependentPairs, fitter: BasisFitter
) -> HeldOutStatistics:
    """Return the statistics of every pair, with one call of `fitter` for each fold."""
    pairs = independent_pairs.pairs
    pair_count = len(pairs)
    movement = np.empty(pair_count)
    discriminant_margins = np.empty(pair_count)
    text_positions = np.empty((pair_count, 2))
    difference_squared_norms = np.empty(pair_count)
    within_class_squared_norms = np.empty(pair_count)
    negative = pairs.negative
    for fold in np.unique(independent_pairs.folds):
        is_test = independent_pairs.folds == fold
        is_train = ~is_test
        train_pairs = pairs.select(is_train)
        test_pairs = pairs.select(is_test)
        basis = fitter(train_pairs)
        class_positions = fit_class_positions(train_pairs, basis)
        movement[is_test] = compute_movement(test_pairs, basis, class_positions)

        steps = pairs.differences @ basis  # (m, k)
        expected_steps = test_pairs.contrasts @ class_positions
        precision = np.linalg.pinv(steps[is_train].T @ steps[is_train], hermitian=True)
        discriminant_margins[is_test] = (steps[is_test] @ precision * expected_steps).sum(axis=1)
        difference_squared_norms[is_test] = (steps[is_test] ** 2).sum(axis=1)

        # The (m, 2, k) coordinates of both texts, translated to the origin of the class positions.
        negative_coordinates = negative @ basis
        coordinates = np.stack([negative_coordinates, negative_coordinates + steps], axis=1)
        offsets = coordinates - class_positions[pairs.classes]
        coordinates -= offsets[is_train].mean(axis=(0, 1))
        midpoints = class_positions[test_pairs.classes].mean(axis=1, keepdims=True)
        text_positions[is_test] = np.einsum(
            "msk,mk->ms", coordinates[is_test] - midpoints, normalize_rows(expected_steps)
        )

        text_coordinates = coordinates.reshape(2 * pair_count, -1)
        deviations = subtract_class_means(text_coordinates, pairs.classes.ravel())
        test_deviations = deviations.reshape(pair_count, -1)[is_test]
        within_class_squared_norms[is_test] = (test_deviations**2).sum(axis=1)
    return HeldOutStatistics(
        movement=movement,
        discriminant_margins=discriminant_margins,
        text_positions=text_positions,
        difference_squared_norms=difference_squared_norms,
        within_class_squared_norms=within_class_squared_norms,
    )
