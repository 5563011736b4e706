"""The statistics that are implemented without their libraries equal the libraries' results."""

import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn.metrics import roc_auc_score

from causalab_concepts.subspace.diagnostics.metrics import compute_auc, compute_correlation


def test_auc_equals_that_of_scikit_learn_with_ties_and_weights(rng):
    negative_scores = rng.integers(5, size=30)
    positive_scores = rng.integers(7, size=40)
    labels = [0] * 30 + [1] * 40
    scores = np.r_[negative_scores, positive_scores]
    auc = compute_auc(negative_scores, positive_scores)
    assert auc == pytest.approx(roc_auc_score(labels, scores))

    weights = rng.uniform(1, 5, 70)
    weighted_auc = compute_auc(negative_scores, positive_scores, weights[:30], weights[30:])
    assert weighted_auc == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights))


def test_correlation_equals_that_of_scipy_on_the_rated_pairs(rng):
    movement = rng.normal(size=50)
    scores = movement + rng.normal(size=50)
    scores[:5] = np.nan
    correlation = compute_correlation(movement, scores)
    expected = pearsonr(movement[5:], scores[5:])
    expected_interval = expected.confidence_interval()
    assert correlation.pairs == 45
    assert correlation.value == pytest.approx(expected.statistic)
    # The normal quantile is rounded to 1.96.
    assert correlation.ci_low == pytest.approx(expected_interval.low, abs=1e-5)
    assert correlation.ci_high == pytest.approx(expected_interval.high, abs=1e-5)


def test_correlation_is_undefined_for_constant_or_too_few_scores():
    movement = np.arange(10.0)
    assert compute_correlation(movement, np.ones(10)) is None
    assert compute_correlation(movement[:4], movement[:4]) is None
