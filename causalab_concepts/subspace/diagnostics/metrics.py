"""Statistics that several diagnostics share.

The AUC and the correlation equal those of sklearn.metrics and scipy.stats. They are implemented
here because importing either module adds about half a second to a cached rerun.
"""

import numpy as np

from causalab_concepts.core.grouping import sum_by_group
from causalab_concepts.subspace.diagnostics.record import Correlation

NORMAL_QUANTILE_95 = 1.645
NORMAL_QUANTILE_975 = 1.96
MIN_CORRELATION_PAIRS = 5
MAX_ABSOLUTE_CORRELATION = 0.999999  # keeps Fisher's z finite


def compute_sign_agreement(margins: np.ndarray) -> float:
    """Return the fraction of `margins` that are positive, where a zero counts as one half."""
    return float((np.sign(margins).mean() + 1) / 2)


def compute_auc(
    negative_scores: np.ndarray,
    positive_scores: np.ndarray,
    negative_weights: np.ndarray | None = None,
    positive_weights: np.ndarray | None = None,
) -> float:
    """Return the probability that a positive score exceeds a negative one. A tie counts as half."""
    if negative_weights is None:
        negative_weights = np.ones(len(negative_scores))
    order = np.argsort(negative_scores)
    sorted_scores = negative_scores[order]
    cumulative_fractions = np.r_[0, np.cumsum(negative_weights[order])] / negative_weights.sum()
    below = cumulative_fractions[np.searchsorted(sorted_scores, positive_scores, "left")]
    at_or_below = cumulative_fractions[np.searchsorted(sorted_scores, positive_scores, "right")]
    return float(np.average((below + at_or_below) / 2, weights=positive_weights))


def compute_correlation(movement: np.ndarray, scores: np.ndarray) -> Correlation | None:
    """Return Pearson's r with Fisher's 95% interval, over the pairs whose score is not NaN.

    Return None if there are too few such pairs, or if either variable is constant among them.
    """
    has_score = ~np.isnan(scores)
    pair_count = int(has_score.sum())
    movement = movement[has_score]
    scores = scores[has_score]
    if pair_count < MIN_CORRELATION_PAIRS or np.ptp(movement) == 0 or np.ptp(scores) == 0:
        return None
    correlation = np.corrcoef(movement, scores)[0, 1]
    fisher_z = np.arctanh(np.clip(correlation, -MAX_ABSOLUTE_CORRELATION, MAX_ABSOLUTE_CORRELATION))
    half_width = NORMAL_QUANTILE_975 / np.sqrt(pair_count - 3)
    return Correlation(
        value=correlation,
        ci_low=np.tanh(fisher_z - half_width),
        ci_high=np.tanh(fisher_z + half_width),
        pairs=pair_count,
    )


def subtract_class_means(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each row of the (n, j) `values` minus the mean of the rows of its class."""
    class_sizes = np.maximum(np.bincount(classes), 1)
    class_means = sum_by_group(classes, values) / class_sizes[:, None]
    return values - class_means[classes]
