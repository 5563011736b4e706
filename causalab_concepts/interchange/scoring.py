"""Interchange accuracy, the recovered fraction and the log odds-ratio, with their intervals."""

import numpy as np

from causalab_concepts.core.grouping import sum_by_group
from causalab_concepts.interchange.results import NORMAL_CRITICAL_VALUE, SwapScore

BOOTSTRAP_DRAW_COUNT = 2000
INTERVAL_QUANTILES = (0.025, 0.975)
# The sign of the metric at the source's answer: for a negative base text, then for a positive one.
SOURCE_ANSWER_SIGNS = np.array([[1], [-1]])


def compute_base_answer_accuracy(values: np.ndarray) -> float:
    """Return the fraction of the (2, pairs) metric `values` that favour their own text's answer."""
    return float((values * SOURCE_ANSWER_SIGNS < 0).mean())


def compute_wilson_interval(proportion: float, trial_count: int) -> tuple[float, float]:
    """Return Wilson's 95% interval. `proportion` need not be a whole number of successes."""
    shrinkage = NORMAL_CRITICAL_VALUE**2 / trial_count
    centre = proportion + shrinkage / 2
    margin = np.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4)
    return (centre - margin) / (1 + shrinkage), (centre + margin) / (1 + shrinkage)


class SwapScorer:
    """Scores patched runs against the clean run, with a Bayesian bootstrap over units.

    Args:
        clean_values: (2, pairs) the metric on the negative texts, then on the positive ones.
        unit_codes: (pairs,) the independent unit that each pair belongs to.
    """

    def __init__(self, clean_values: np.ndarray, unit_codes: np.ndarray, seed: int) -> None:
        self._clean_values = clean_values
        self._unit_codes = np.unique(unit_codes, return_inverse=True)[1]
        self._unit_count = int(self._unit_codes.max()) + 1
        negative_values, positive_values = clean_values
        # Each pair is swapped in both directions, so its gap and its texts count twice.
        self._gap_by_unit = sum_by_group(self._unit_codes, 2 * (positive_values - negative_values))
        text_count_by_unit = 2 * np.bincount(self._unit_codes)

        rng = np.random.default_rng(seed)
        weights = rng.exponential(size=(BOOTSTRAP_DRAW_COUNT, self._unit_count))
        self._bootstrap_weights = weights.astype(np.float32)
        self._gap_draws = self._bootstrap_weights @ self._gap_by_unit
        self._text_count_draws = self._bootstrap_weights @ text_count_by_unit
        self._has_positive_gap = bool(np.quantile(self._gap_draws, INTERVAL_QUANTILES[0]) > 0)

    def score_runs(self, patched_values: np.ndarray) -> SwapScore:
        """Return the scores of (runs, 2, pairs) values, averaged over the runs.

        Several runs are those of random subspaces. The accuracy's interval counts each unit as one
        trial.
        """
        accuracy = float((patched_values * SOURCE_ANSWER_SIGNS > 0).mean())
        shifts = (patched_values.mean(axis=0) - self._clean_values) * SOURCE_ANSWER_SIGNS
        shift_by_unit = sum_by_group(self._unit_codes, shifts.sum(axis=0))
        shift_draws = self._bootstrap_weights @ shift_by_unit.astype(np.float32)
        recovered = None
        recovered_interval = None
        if self._has_positive_gap:
            recovered = shift_by_unit.sum() / self._gap_by_unit.sum()
            recovered_interval = _compute_percentile_interval(shift_draws / self._gap_draws)
        return SwapScore(
            accuracy=accuracy,
            accuracy_ci=compute_wilson_interval(accuracy, self._unit_count),
            recovered=recovered,
            recovered_ci=recovered_interval,
            log_odds_ratio=shift_by_unit.sum() / self._clean_values.size,
            log_odds_ratio_ci=_compute_percentile_interval(shift_draws / self._text_count_draws),
        )

    def score_run(self, patched_values: np.ndarray) -> SwapScore:
        """Return the scores of one run's (2, pairs) values."""
        return self.score_runs(patched_values[None])


def _compute_percentile_interval(draws: np.ndarray) -> tuple[float, float]:
    lower, upper = np.quantile(draws, INTERVAL_QUANTILES)
    return lower, upper
