"""The results of interchange experiments. Their field names are stored keys."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from causalab_concepts.core.display import NotebookDisplayMixin
from causalab_concepts.core.sites import RESIDUAL_STREAM, Component, Layer, Site
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.subspace.diagnostics.record import Finding

NORMAL_CRITICAL_VALUE = 1.96  # Two-sided, at 95%.
# To pass, the whole vector must recover this fraction of the gap,
MIN_FULL_RECOVERY = 0.1
# and the subspace this fraction of what the whole vector recovers.
MIN_RELATIVE_RECOVERY = 0.5


class SwapScore(BaseModel):
    """The scores of one swap, with 95% intervals.

    Attributes:
        accuracy: Interchange accuracy: how often the model gives the source's answer.
        recovered: The fraction of the metric's gap between a pair's texts that the swap moves.
            None if the model shows no gap to recover.
        log_odds_ratio: CausalGym's score: the metric's mean shift towards the source's answer.
    """

    accuracy: float
    accuracy_ci: tuple[float, float]
    recovered: float | None
    recovered_ci: tuple[float, float] | None
    log_odds_ratio: float
    log_odds_ratio_ci: tuple[float, float]


class Cell(SwapScore):
    """One entry of a sweep, or of a comparison of methods. `seconds` is the time of one fit.

    `selectivity` is the log odds-ratio minus that of the control task.
    """

    method: str
    layer: Layer
    component: Component = RESIDUAL_STREAM
    head: int | None = None
    position: str | int
    k: int
    seconds: float
    selectivity: float | None = None

    @property
    def site(self) -> Site:
        return Site(self.layer, self.component, self.head)


class Isolation(BaseModel):
    """RAVEL's scores (Huang et al., 2024), on the pairs of a second concept.

    `isolation` is how often a text keeps its own answer when the first concept's subspace is
    swapped, and `baseline` how often it gives that answer with no swap. `disentanglement` is the
    mean of `isolation` and the first concept's interchange accuracy.
    """

    isolation: float
    isolation_ci: tuple[float, float]
    baseline: float
    disentanglement: float


class DoseCheck(BaseModel):
    """Assumption A3: one edit's effect by randomised steering, and by DML on the same texts."""

    randomised: Estimate
    observational: Estimate | None
    refusal: str | None = None

    @property
    def agrees(self) -> bool | None:
        """Whether the two estimates are equal at the 5% level. None if DML was refused."""
        if self.observational is None:
            return None
        difference = abs(self.randomised.estimate - self.observational.estimate)
        standard_error = np.hypot(self.randomised.se, self.observational.se)
        return bool(difference <= NORMAL_CRITICAL_VALUE * standard_error)


class Interchange(BaseModel, NotebookDisplayMixin, frozen=True):
    """The scores of swapping a subspace, its complement, random subspaces and the full state.

    Attributes:
        baseline: The model's accuracy on these pairs with no swap.
        pairs: The number of pairs that were scored.
        also: Any further sites that were swapped in the same runs.
        together: The swap of the whole states at the sites that a study lists.
    """

    subspace: SwapScore
    complement: SwapScore
    random: SwapScore
    full: SwapScore
    baseline: float
    pairs: int
    layer: Layer
    component: Component = RESIDUAL_STREAM
    head: int | None = None
    also: list[Site] = []
    position: str | int
    isolation: Isolation | None = None
    together: SwapScore | None = None
    sweep: list[Cell] = []
    methods: list[Cell] = []
    skipped_methods: dict[str, str] = {}
    dose_check: DoseCheck | None = None

    @property
    def site(self) -> Site:
        return Site(self.layer, self.component, self.head)

    @property
    def conditions(self) -> dict[str, SwapScore]:
        """The scores of the four swaps, by name."""
        return {
            "subspace": self.subspace,
            "complement": self.complement,
            "random": self.random,
            "full": self.full,
        }

    @property
    def finding(self) -> Finding:
        """For `Subspace.with_findings`. A failed validation leaves a verdict at best noisy."""
        recovered = self.subspace.recovered
        full_recovered = self.full.recovered
        interval = self.subspace.recovered_ci
        random_interval = self.random.recovered_ci
        if recovered is None or full_recovered is None or not interval or not random_interval:
            return _build_failure_finding(
                "the model's output is not reliably higher for the positive texts",
                "Choose answers, or a model, for which the concept changes the output.",
            )
        if full_recovered < MIN_FULL_RECOVERY:
            return _build_failure_finding(
                f"even the whole vector at this site recovers only {full_recovered:.0%} of the gap",
                "Sweep layers and positions to find where the model uses the concept.",
            )
        reason = (
            f"the subspace recovers {recovered:.0%} of the gap, "
            f"and the whole vector {full_recovered:.0%}"
        )
        recovers_enough = recovered >= MIN_RELATIVE_RECOVERY * full_recovered
        exceeds_random = interval[0] > random_interval[1]
        if recovers_enough and exceeds_random:
            return Finding(
                verdict="clean", reason=f"Interchange passed: {reason}.", kind="interchange"
            )
        return _build_failure_finding(
            reason, "Try a larger k, or pooling that matches the interchange position."
        )

    def table(self) -> pd.DataFrame:
        """Return one row of scores for each of the four `conditions`."""
        rows = [{"condition": name, **dict(score)} for name, score in self.conditions.items()]
        return pd.DataFrame(rows)


def _build_failure_finding(reason: str, advice: str) -> Finding:
    return Finding(
        verdict="noisy", reason=f"Interchange failed: {reason}.", advice=advice, kind="interchange"
    )


class Cells(list[Cell], NotebookDisplayMixin):
    """The cells of a sweep, or of a comparison of methods.

    Attributes:
        skipped: After `compare_methods`, why each omitted method could not run.
        estimates: After `rank_sites`, the first-order estimate for every site.
    """

    skipped: dict[str, str]
    estimates: pd.DataFrame

    def overall(self, score: str = "log_odds_ratio") -> pd.Series:
        """Return CausalGym's summary by method: the mean over layers of the best position."""
        best_by_layer = self.table().groupby(["method", "layer"], sort=False)[score].max()
        return best_by_layer.groupby("method", sort=False).mean()

    def table(self) -> pd.DataFrame:
        """Return one row for each cell."""
        table = pd.DataFrame([dict(cell) for cell in self])
        leading_columns = ["method", "layer", "position", "k"]
        other_columns = [name for name in table if name not in leading_columns]
        return table[leading_columns + other_columns]
