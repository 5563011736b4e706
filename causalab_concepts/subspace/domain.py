"""Domain shift (§9.4): whether a subspace from the pairs applies to the observed texts."""

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from causalab_concepts.core.chunking import stream_row_chunks
from causalab_concepts.core.model_identity import require_same_source
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.diagnostics.metrics import NORMAL_QUANTILE_975, compute_auc
from causalab_concepts.subspace.diagnostics.record import Finding
from causalab_concepts.subspace.diagnostics.thresholds import MIN_USABLE_AGREEMENT
from causalab_concepts.subspace.geometry import compute_coordinates, compute_principal_cosines
from causalab_concepts.subspace.result import Subspace

MAX_CLEAN_DISTANCE = 1.0
MIN_COVERED_FRACTION = 0.5
MIN_CLEAN_AUC = 0.75
MIN_LABELS_PER_CLASS = 10
DOMAIN_SHIFT_ADVICE = "Write pairs by editing a sample of the observed texts."


class DomainShift(BaseModel):
    """A comparison of the pairs' texts with the observed texts.

    Attributes:
        distance: Between their mean activations, in units of the pooled root-mean-square distance
            of a text from the mean of its set.
        covered: The fraction of the observed texts whose first coordinate is in the pairs' range.
        label_auc: The AUC of the concept's axis on the labelled observations, and its upper 95%
            confidence bound.
    """

    distance: float
    covered: float
    label_auc: tuple[float, float] | None

    @property
    def findings(self) -> list[Finding]:
        """The findings to pass to `Subspace.with_findings`."""
        findings = []
        if self.distance > MAX_CLEAN_DISTANCE or self.covered < MIN_COVERED_FRACTION:
            reason = (
                "Domain shift: the observed texts are unlike the pairs (standardised distance "
                f"{self.distance:.2f}; {self.covered:.0%} lie within the pairs' range on the "
                "concept's axis)."
            )
            findings.append(Finding(verdict="noisy", reason=reason, advice=DOMAIN_SHIFT_ADVICE))
        if self.label_auc is not None:
            auc, upper_bound = self.label_auc
            findings.append(_assess_label_auc(auc, upper_bound))
        return findings


def _assess_label_auc(auc: float, upper_bound: float) -> Finding:
    reason = f"On labelled observations, the axis has an AUC of {auc:.2f}."
    if auc >= MIN_CLEAN_AUC:
        return Finding(verdict="clean", reason=reason)
    if upper_bound < MIN_USABLE_AGREEMENT:
        return Finding(verdict="none", reason=reason, advice=DOMAIN_SHIFT_ADVICE)
    return Finding(verdict="noisy", reason=reason, advice=DOMAIN_SHIFT_ADVICE)


def domain_shift(
    subspace: Subspace,
    activations: ArrayLike,
    labels: ArrayLike | None = None,
    label_probability: ArrayLike | None = None,
) -> DomainShift:
    """Measure how far the observed texts lie from the pairs, and whether the axis applies to them.

    Args:
        subspace: Fitted on the pairs.
        activations: (n, d) of the observed texts.
        labels: (n,) 1 for a positive text and 0 for a negative one. Other values are ignored.
        label_probability: (n,) each text's probability of being sampled for labelling, if these
            differ.

    Returns:
        The `distance` between the two means, in units of a text's root-mean-square distance from
        its own; the fraction of the texts that the pairs' range `covered`; and with labels, the
        axis's `label_auc`.

    Examples:
        >>> cc.domain_shift(praise, states, good).label_auc[0] > 0.9
        True
    """
    matrix = subspace.check(activations)
    pair_distribution = subspace.diagnostics.texts
    mean, total_variance = _compute_mean_and_total_variance(matrix)
    mean_difference = mean - subspace.midpoint()
    variance_sum = pair_distribution.variance + total_variance
    distance = np.sqrt(2 * mean_difference @ mean_difference / variance_sum)

    coordinates = compute_coordinates(matrix, subspace.basis)
    first_coordinate = coordinates[:, 0]
    is_above_minimum = first_coordinate >= pair_distribution.low[0]
    is_below_maximum = first_coordinate <= pair_distribution.high[0]
    covered_fraction = (is_above_minimum & is_below_maximum).mean()

    label_auc = None
    if labels is not None:
        label_auc = _estimate_label_auc(subspace, coordinates, labels, label_probability)
    return DomainShift(distance=distance, covered=covered_fraction, label_auc=label_auc)


def _compute_mean_and_total_variance(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the (d,) mean of the rows, and the sum of the columns' variances."""
    chunk_sums = [matrix[rows].sum(axis=0, dtype=np.float64) for rows in stream_row_chunks(matrix)]
    mean = np.sum(chunk_sums, axis=0) / len(matrix)
    sum_of_squares = sum(((matrix[rows] - mean) ** 2).sum() for rows in stream_row_chunks(matrix))
    return mean, sum_of_squares / len(matrix)


def _compute_effective_sample_size(weights: np.ndarray) -> float:
    return weights.sum() ** 2 / (weights @ weights)


def _estimate_label_auc(
    subspace: Subspace,
    coordinates: np.ndarray,
    labels: ArrayLike,
    label_probability: ArrayLike | None,
) -> tuple[float, float]:
    """Return the inverse-probability-weighted AUC along the typical edit, and its upper bound."""
    row_count = len(coordinates)
    label_values = np.asarray(labels, float)
    if label_values.shape != (row_count,):
        raise InputError(
            f"`labels` must have one value for each of {row_count} rows, got shape "
            f"{label_values.shape}. Use NaN for an unlabelled row."
        )
    is_negative = label_values == 0
    is_positive = label_values == 1
    step = subspace.typical_step()
    negative_scores = coordinates[is_negative] @ step
    positive_scores = coordinates[is_positive] @ step
    if min(len(negative_scores), len(positive_scores)) < MIN_LABELS_PER_CLASS:
        raise InputError(
            f"`labels` must mark at least {MIN_LABELS_PER_CLASS} negative and positive texts each, "
            f"got {len(negative_scores)} and {len(positive_scores)}. Label more texts."
        )
    if label_probability is None:
        probabilities = np.ones(row_count)
    else:
        probabilities = np.asarray(label_probability)
    negative_weights = 1 / probabilities[is_negative].astype(float)
    positive_weights = 1 / probabilities[is_positive].astype(float)
    auc = compute_auc(negative_scores, positive_scores, negative_weights, positive_weights)
    smaller_class_size = min(
        _compute_effective_sample_size(negative_weights),
        _compute_effective_sample_size(positive_weights),
    )
    # This is an upper bound on the variance of an AUC, whatever the scores' distributions.
    max_variance = auc * (1 - auc) / smaller_class_size
    return auc, min(auc + NORMAL_QUANTILE_975 * np.sqrt(max_variance), 1)


def compare_domains(first: Subspace, second: Subspace) -> dict[str, float]:
    """Compare the subspaces of one concept that were fitted in two domains.

    The expected cosine is the one that sampling error alone would give. It comes from each
    subspace's split-half cosine, by the Spearman-Brown formula.

    Returns:
        The mean principal `cosine` and its `expected` value, from 0 to 1. A cosine far below the
        expected one indicates that the domains differ.

    Examples:
        >>> halves = (cc.fit_subspace(negative[i::2], positive[i::2]) for i in (0, 1))
        >>> cc.compare_domains(*halves)["cosine"] > 0.9
        True
    """
    require_same_source(first.source, second.source, "The subspaces")
    # A supplied basis has no split-half cosine, and no sampling error.
    split_half_cosines = np.array([first.scores["S"].value or 1, second.scores["S"].value or 1])
    reliabilities = 2 * split_half_cosines / (1 + split_half_cosines)
    return {
        "cosine": float(compute_principal_cosines(first.basis, second.basis).mean()),
        "expected": float(np.sqrt(np.prod(reliabilities))),
    }
