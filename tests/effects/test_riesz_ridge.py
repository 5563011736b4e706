"""The ridge solvers against the dense normal equations."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.riesz.feature_block import FeatureBlock
from causalab_concepts.effects.riesz.ridge import FullSampleRidge, RidgeSpectrum, TrainingRidge

PENALTY = 2.0


@given(st.integers(30, 60), st.sampled_from([5, 90]), st.integers(0, 99))
def test_ridge_fits_equal_the_normal_equations(row_count, width, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(row_count, width + 2))
    pair_differences = rng.normal(size=(3, width + 2))
    y = rng.normal(size=(row_count, 1))
    folds = np.arange(row_count) % 3
    penalty_matrix = np.diag([PENALTY] * width + [CONSTANTS.unpenalized_jitter] * 2)
    block = FeatureBlock(features, pair_differences)
    spectrum = RidgeSpectrum(block.select_columns(slice(width)), folds)
    unpenalized = block.select_columns(slice(width, None))

    ridge = FullSampleRidge(spectrum, unpenalized, y)
    coefficients = np.linalg.solve(features.T @ features + penalty_matrix, features.T @ y)
    expected_effects = pair_differences @ coefficients
    pair_effects = ridge.predict_pair_effects(ridge.fit_outcome(PENALTY))
    np.testing.assert_allclose(pair_effects, expected_effects, atol=1e-8)
    representer = ridge.solve_normal_equations(
        PENALTY, spectrum.pair_differences.T, unpenalized.pair_differences.T
    )
    np.testing.assert_allclose(ridge.predict_rows(representer).T @ y, expected_effects, atol=1e-8)

    training_ridge = TrainingRidge(spectrum, 1, PENALTY, y, unpenalized.values[:, :1])
    training_ridge.get_residuals()  # fills the cache, which the next line must invalidate
    training_ridge.add_candidates(unpenalized.values[:, 1:])
    training = features[folds != 1]
    gram = training.T @ training + penalty_matrix
    expected_residuals = y - features @ np.linalg.solve(gram, training.T @ y[folds != 1])
    np.testing.assert_allclose(training_ridge.get_residuals(), expected_residuals, atol=1e-8)
