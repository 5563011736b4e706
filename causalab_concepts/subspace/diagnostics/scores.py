"""The four scores that summarise the diagnostics: low rank, stability, alignment, entanglement."""

from dataclasses import dataclass

import numpy as np

from causalab_concepts.subspace.diagnostics.record import Diagnostics, Score


@dataclass(frozen=True)
class EntanglementMeasure:
    """One candidate for the score E, with the texts of the finding that a high value gives."""

    value: float
    null: float
    reason: str
    advice: str

    @property
    def significant_value(self) -> float:
        """`value` if it exceeds its null, and otherwise 0."""
        return self.value if self.value > self.null else 0


def list_leakage_measures(diagnostics: Diagnostics) -> list[EntanglementMeasure]:
    """Return each nuisance's correlation and, where it is positive, its fraction of the edit."""
    measures = []
    for name, leakage in diagnostics.nuisances.items():
        advice = f"Balance {name} between the two sides of the pairs, or add it as a covariate."
        reason = (
            f"Movement along the axis is correlated with changes in {name} "
            f"(r = {leakage.correlation:.2f})."
        )
        measures.append(
            EntanglementMeasure(leakage.correlation, leakage.null_correlation, reason, advice)
        )
        if leakage.share:
            reason = (
                f"Changes in {name} account for {leakage.share:.0%} or more of the typical edit."
            )
            measures.append(EntanglementMeasure(leakage.share, 0, reason, advice))
    return measures


def list_interference_measures(diagnostics: Diagnostics) -> list[EntanglementMeasure]:
    """Return, for each other concept, the larger of its cosine and its cross-prediction."""
    measures = []
    for name, interference in diagnostics.other_concepts.items():
        measure = EntanglementMeasure(
            value=max(interference.cosine, interference.cross_prediction),
            null=interference.null_prediction,
            reason=f"The subspace is entangled with {name} (cosine {interference.cosine:.2f}, "
            f"cross-prediction {interference.cross_prediction:.2f}).",
            advice="Make each concept's pairs hold the other concept constant.",
        )
        measures.append(measure)
    return measures


def compute_scores(diagnostics: Diagnostics) -> dict[str, Score]:
    """Return the scores "L", "S", "A" and "E", each with its null."""
    low_rank = diagnostics.low_rank
    alignment = diagnostics.alignment
    return {
        "L": Score(value=low_rank.held_out_r2, null=low_rank.unrelated_r2),
        "S": _compute_stability_score(diagnostics),
        "A": Score(value=alignment.sign_agreement, null=alignment.null_agreement),
        "E": _compute_entanglement_score(diagnostics),
    }


def _compute_stability_score(diagnostics: Diagnostics) -> Score:
    stability = diagnostics.stability
    if stability is None:
        return Score(value=None, null=0)
    return Score(value=float(np.mean(stability.cosines)), null=stability.null_cosine)


def _compute_entanglement_score(diagnostics: Diagnostics) -> Score:
    """Return the largest measure that exceeds its null, or the largest of all if none does."""
    measures = list_leakage_measures(diagnostics) + list_interference_measures(diagnostics)
    if not measures:
        return Score(value=None, null=0)
    largest = max(measures, key=lambda measure: (measure.significant_value, measure.value))
    return Score(value=largest.value, null=largest.null)
