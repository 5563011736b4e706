"""Variances from influence functions, and intervals for a partially identified effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.edit_effect.influence import InfluenceEstimate
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.inference.covariance import (
    compute_clustered_covariance,
    compute_sampling_covariance,
)
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.effects.inference.significance import (
    compute_satterthwaite_df,
    compute_wald_p_value,
)

TWO_SIDED_CRITICAL_VALUE = float(ndtri((1 + CONSTANTS.confidence_level) / 2))


class PairClusters(NamedTuple):
    """(m,) codes of dependent pairs: by independent unit and, if the wordings vary, by wording."""

    units: np.ndarray
    wordings: np.ndarray | None


@dataclass(frozen=True)
class CovarianceComponents:
    """The (q, q) covariances from each source, and Satterthwaite's degrees of freedom."""

    observations: np.ndarray
    pairs: np.ndarray
    degrees_of_freedom: float


def compute_imbens_manski_critical_value(standardized_width: float) -> float:
    """Return the critical value for bounds that are `standardized_width` standard errors apart.

    It lies between the one-sided and the two-sided value (Imbens and Manski, 2004).
    """

    def compute_excess_coverage(critical_value: float) -> float:
        coverage = ndtr(critical_value + standardized_width) - ndtr(-critical_value)
        return coverage - CONSTANTS.confidence_level

    return brentq(compute_excess_coverage, 1, 2)


@dataclass(frozen=True)
class VarianceEstimator:
    """The dependence among the observations, and among each concept's pairs."""

    design: Design
    pair_clusters: Mapping[str, PairClusters]

    def _compute_pair_covariance(
        self, estimates: Sequence[InfluenceEstimate], concept: str
    ) -> tuple[np.ndarray, float]:
        """Return the (q, q) covariance from one concept's pairs, and its degrees of freedom."""
        clusters = self.pair_clusters[concept]
        clusterings = [clusters.units]
        if clusters.wordings is not None:
            clusterings = [clusters.wordings, clusters.units]
        influence = np.column_stack([estimate.pair_influence[concept] for estimate in estimates])
        covariance, degrees_of_freedom = compute_clustered_covariance(influence, clusterings)
        return covariance, min(degrees_of_freedom, clusters.units.max())

    def compute_observation_and_pair_covariances(
        self, estimates: Sequence[InfluenceEstimate]
    ) -> CovarianceComponents:
        row_influence = np.column_stack([estimate.row_influence for estimate in estimates])
        row_covariance, row_df = compute_sampling_covariance(row_influence, self.design)
        satterthwaite_terms = [(np.trace(row_covariance), row_df)]
        pair_covariance = np.zeros_like(row_covariance)
        for concept in estimates[0].pair_influence:
            covariance, pair_df = self._compute_pair_covariance(estimates, concept)
            pair_covariance = pair_covariance + covariance
            satterthwaite_terms.append((np.trace(covariance), pair_df))
        corrections = np.array([estimate.assumed_correction for estimate in estimates])
        return CovarianceComponents(
            observations=row_covariance + np.outer(corrections, corrections),
            pairs=pair_covariance,
            degrees_of_freedom=compute_satterthwaite_df(*satterthwaite_terms),
        )

    def compute_joint_p_value(self, estimates: Sequence[InfluenceEstimate]) -> float:
        """Return the p-value of Wald's test that all the `estimates` are 0."""
        components = self.compute_observation_and_pair_covariances(estimates)
        values = np.array([estimate.value for estimate in estimates])
        covariance = components.observations + components.pairs
        return compute_wald_p_value(values, covariance, components.degrees_of_freedom)

    def _build_t_interval(self, estimate: InfluenceEstimate) -> Estimate:
        components = self.compute_observation_and_pair_covariances([estimate])
        return Estimate.from_variance(
            estimate.value,
            components.observations.item(),
            components.degrees_of_freedom,
            components.pairs.item(),
        )

    def build_interval(self, *bounds: InfluenceEstimate) -> Estimate:
        """Return the first of `bounds`, with an interval for an effect anywhere between them.

        Where the bounds are far apart, an effect near one cannot be missed beyond the other, so
        each margin shrinks towards the one-sided margin. Their distance is taken at the effect
        nearest to 0 that the data allow, which leaves the test of 0 unchanged.
        """
        intervals = [self._build_t_interval(bound) for bound in bounds]
        values = np.array([interval.estimate for interval in intervals])
        margins = np.array([interval.ci_high for interval in intervals]) - values
        max_se = np.max([interval.se for interval in intervals])

        magnitudes = np.maximum(np.abs(values), CONSTANTS.min_denominator)
        width_shrinkage = np.clip(1 - margins / magnitudes, 0, 1).min()
        standardized_width = width_shrinkage * np.ptp(values) / (max_se or 1)
        critical_value = compute_imbens_manski_critical_value(standardized_width)
        margins *= critical_value / TWO_SIDED_CRITICAL_VALUE

        have_same_sign = values.min() * values.max() > 0
        p_value = max(interval.p_value for interval in intervals) if have_same_sign else 1.0
        return intervals[0].model_copy(
            update={
                "ci_low": float((values - margins).min()),
                "ci_high": float((values + margins).max()),
                "p_value": p_value,
            }
        )
