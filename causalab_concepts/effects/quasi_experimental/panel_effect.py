"""The result of a panel estimator."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalab_concepts.data.panels import Panel
from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.subspace.result import Subspace

MIN_CONCEPT_GAP = 0.1  # in typical edits; with a smaller denominator, `per_edit` would be noise


@dataclass(frozen=True, repr=False, kw_only=True)
class PanelEffect(Analysis):
    """The result of synthetic control or of difference-in-differences.

    Attributes:
        att: The mean gap in the outcome from `start` on.
        p_value: For the null hypothesis of no effect.
        concept_gap: With texts, the mean gap in the concept, in typical edits.
        per_edit: `att` over `concept_gap`, if the concept changed enough.
    """

    att: float
    p_value: float
    concept_gap: float | None = None
    per_edit: float | None = None

    @property
    def gaps(self) -> pd.DataFrame:
        """Each period's treated outcome, its counterfactual, and their difference."""
        return self.details["gaps"]

    @property
    def weights(self) -> pd.Series:
        """A synthetic control's donor weights, by unit."""
        return self.details["weights"].set_index("unit")["weight"]


def describe_verdict(subspace: Subspace | None) -> str:
    """Return a sentence to append to an explanation, or "" for a clean or absent subspace."""
    if subspace is None or subspace.verdict == "clean":
        return ""
    return f" Exploratory: the verdict is {subspace.verdict}."


def tabulate_gaps(panel: Panel, outcome: np.ndarray, counterfactual: np.ndarray) -> pd.DataFrame:
    """Return the treated units' mean of (units, periods) `outcome` beside `counterfactual`."""
    treated_mean = outcome[panel.treated].mean(axis=0)
    return pd.DataFrame(
        {
            "period": panel.periods,
            "treated": treated_mean,
            "counterfactual": counterfactual,
            "gap": treated_mean - counterfactual,
            "post": panel.post,
        }
    )
