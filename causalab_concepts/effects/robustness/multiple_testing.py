"""Multiple-testing corrections over concepts and outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, stdtrit

from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.effects.inference.covariance import (
    clip_negative_eigenvalues,
    compute_sampling_covariance,
)
from causalab_concepts.effects.inference.estimate import NORMAL_DF, Estimate
from causalab_concepts.effects.inference.significance import SIGNIFICANCE_LEVEL
from causalab_concepts.effects.result import Effect

MAX_DRAWS = 100_000
MAX_SIMULATED_VALUES = 10_000_000


@dataclass(frozen=True)
class _Hypothesis:
    """The null hypothesis that `concept` has no effect on `outcome`."""

    outcome: str
    concept: str
    effect: Effect

    @property
    def reported_estimate(self) -> Estimate:
        return self.effect[self.concept].headline


def _estimate_test_correlations(hypotheses: Sequence[_Hypothesis]) -> np.ndarray:
    """Return the correlation matrix of the test statistics, from the rows' influences.

    The errors that come from the pairs are treated as independent, which is conservative.
    """
    row_count = max(hypothesis.effect.rows.max() for hypothesis in hypotheses) + 1
    influences = np.zeros((row_count, len(hypotheses)))
    for index, hypothesis in enumerate(hypotheses):
        effect = hypothesis.effect
        estimate = hypothesis.reported_estimate
        influence = effect.influence(hypothesis.concept)
        variance, _ = compute_sampling_covariance(influence[:, None], effect.design)
        se_fraction = estimate.se_observations / (estimate.se or 1)
        influences[effect.rows, index] = influence * se_fraction / (np.sqrt(variance.item()) or 1)

    # Each outcome has its own rows and clusters, which give the covariances of its own tests.
    covariance_by_outcome = {}
    covariance = np.empty((len(hypotheses), len(hypotheses)))
    for index, hypothesis in enumerate(hypotheses):
        if hypothesis.outcome not in covariance_by_outcome:
            effect = hypothesis.effect
            covariance_by_outcome[hypothesis.outcome], _ = compute_sampling_covariance(
                influences[effect.rows], effect.design
            )
        covariance[index] = covariance_by_outcome[hypothesis.outcome][index]
    np.fill_diagonal(covariance, 1)
    covariance = clip_negative_eigenvalues((covariance + covariance.T) / 2)
    variances = np.diag(covariance)
    return covariance / np.sqrt(np.outer(variances, variances))


def _compute_holm_p_values(sorted_p_values: np.ndarray) -> np.ndarray:
    remaining_counts = np.arange(len(sorted_p_values), 0, -1)
    return np.minimum(np.maximum.accumulate(sorted_p_values * remaining_counts), 1)


def _compute_romano_wolf_p_values(
    sorted_p_values: np.ndarray, correlations: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return Romano and Wolf's (2005) step-down p-values, and the α of simultaneous intervals."""
    test_count = len(sorted_p_values)
    draw_count = min(MAX_DRAWS, MAX_SIMULATED_VALUES // test_count)
    rng = np.random.default_rng(0)
    null_statistics = np.abs(
        rng.multivariate_normal(
            np.zeros(test_count), correlations, draw_count, check_valid="ignore", method="eigh"
        )
    )
    # Column i is the maximum over test i and all the less significant tests.
    max_statistics = np.maximum.accumulate(null_statistics[:, ::-1], axis=1)[:, ::-1]
    observed_statistics = -ndtri(sorted_p_values / 2)
    exceedance_counts = (max_statistics >= observed_statistics).sum(axis=0)
    step_down_p_values = np.maximum.accumulate((exceedance_counts + 1) / (draw_count + 1))
    holm_p_values = _compute_holm_p_values(sorted_p_values)
    adjusted_p_values = np.clip(step_down_p_values, sorted_p_values, holm_p_values)
    critical_value = np.quantile(max_statistics[:, 0], 1 - SIGNIFICANCE_LEVEL)
    alpha = np.clip(2 * ndtr(-critical_value), SIGNIFICANCE_LEVEL / test_count, SIGNIFICANCE_LEVEL)
    return adjusted_p_values, float(alpha)


def _recover_df(estimate: Estimate) -> float:
    """Return the degrees of freedom that the estimate's 95% t interval implies."""
    critical_value = (estimate.ci_high - estimate.estimate) / (estimate.se or 1)
    critical_value = max(critical_value, stdtrit(1e8, 0.975))  # keeps the root in the bracket
    return brentq(lambda df: stdtrit(df, 0.975) - critical_value, 0.1, NORMAL_DF)


def _compute_simultaneous_interval(hypothesis: _Hypothesis, alpha: float) -> tuple[float, float]:
    """Return the hull of the 1 − `alpha` intervals of the effect's identification bounds."""
    edits = hypothesis.effect.edit_effects
    estimates = [hypothesis.reported_estimate]
    if edits and hypothesis.concept in edits.concept_fits:
        variance_estimator = edits.estimator.variance_estimator
        bounds = edits.get_identification_bounds(hypothesis.concept)
        estimates = [variance_estimator.build_interval(bound) for bound in bounds]
    endpoints = []
    for estimate in estimates:
        margin = stdtrit(_recover_df(estimate), 1 - alpha / 2) * estimate.se
        endpoints += [estimate.estimate - margin, estimate.estimate + margin]
    return min(endpoints), max(endpoints)


def adjust(effects: Effect | Mapping[str, Effect]) -> Analysis:
    """Correct for multiple testing, with every concept's effect on every outcome as one family.

    `effects` is one fit, or those of `estimate_effects`. The table has `p_adjusted`, Romano and
    Wolf's, which controls the family-wise error rate; `p_holm`, which does so without using the
    tests' correlations; `p_fdr`, Benjamini and Hochberg's; and simultaneous 95% intervals.

    Returns:
        A row for each outcome and concept.

    Examples:
        >>> tests = cc.adjust({"stars": effect, "again": effect}).table()
        >>> bool((tests["p_adjusted"] < 0.05).all())
        True
    """
    from scipy.stats import false_discovery_control  # slow to import

    fits = {"outcome": effects} if isinstance(effects, Effect) else effects
    hypotheses = []
    for outcome, effect in fits.items():
        hypotheses += [_Hypothesis(outcome, concept, effect) for concept in effect.concepts]
    p_values = np.array([hypothesis.reported_estimate.p_value for hypothesis in hypotheses])
    order = np.argsort(p_values)
    correlations = _estimate_test_correlations(hypotheses)[np.ix_(order, order)]
    romano_wolf_p_values, alpha = _compute_romano_wolf_p_values(p_values[order], correlations)

    table = pd.DataFrame(
        {
            "outcome": [hypothesis.outcome for hypothesis in hypotheses],
            "concept": [hypothesis.concept for hypothesis in hypotheses],
            "estimate": [hypothesis.reported_estimate.estimate for hypothesis in hypotheses],
            "p_value": p_values,
        }
    )
    table.loc[order, "p_adjusted"] = romano_wolf_p_values
    table.loc[order, "p_holm"] = _compute_holm_p_values(p_values[order])
    table["p_fdr"] = false_discovery_control(p_values)
    table[["simultaneous_low", "simultaneous_high"]] = [
        _compute_simultaneous_interval(hypothesis, alpha) for hypothesis in hypotheses
    ]
    return Analysis(
        title="Multiple-testing correction",
        explanation=(
            f"The family has {len(hypotheses)} tests. The adjusted p-value (Romano and Wolf's) and "
            "Holm's control the family-wise error rate, the probability of any false discovery. "
            "Benjamini and Hochberg's controls the false discovery rate (FDR). The simultaneous "
            "intervals have 95% joint coverage."
        ),
        rows=table,
        figures={"level_of_each_interval": 1 - alpha},
    )
