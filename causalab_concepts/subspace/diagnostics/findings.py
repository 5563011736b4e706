"""The rules that turn diagnostics into findings, of which the worst decides the verdict."""

from collections.abc import Iterable, Iterator

from causalab_concepts.core.lexicon import MULTILINGUAL_MODEL_ADVICE
from causalab_concepts.subspace.diagnostics import thresholds
from causalab_concepts.subspace.diagnostics.record import (
    Alignment,
    Diagnostics,
    Finding,
    Stability,
)
from causalab_concepts.subspace.diagnostics.scores import EntanglementMeasure, list_leakage_measures

CHANCE_AGREEMENT = 0.5
LENGTH_NUISANCE_NAMES = ("length", "token length")
MORE_PAIRS_ADVICE = "Write more pairs, on varied base texts."
REVIEW_PAIRS_ADVICE = (
    "Review the worst pairs: each should change only the concept, from negative to positive."
)


def assess_diagnostics(diagnostics: Diagnostics) -> list[Finding]:
    """Return all the findings about one concept, except those that involve other concepts."""
    if diagnostics.unread:
        return [
            Finding(verdict="none", reason=diagnostics.unread, advice=MULTILINGUAL_MODEL_ADVICE)
        ]
    return [
        _assess_sign_agreement(diagnostics.alignment),
        *_assess_concept_scores(diagnostics.alignment),
        *_assess_wording_transfer(diagnostics),
        _assess_split_half_stability(diagnostics.stability),
        *_assess_group_stability(diagnostics),
        _assess_explained_variance(diagnostics),
        *_assess_pairing(diagnostics),
        *_assess_curvature(diagnostics),
        *assess_entanglement(list_leakage_measures(diagnostics)),
        *_report_unchecked_length(diagnostics),
    ]


def assess_entanglement(measures: Iterable[EntanglementMeasure]) -> list[Finding]:
    """Return a finding for each measure that exceeds its null and reaches the threshold."""
    return [
        Finding(verdict="noisy", reason=measure.reason, advice=measure.advice)
        for measure in measures
        if measure.significant_value >= thresholds.ENTANGLEMENT_THRESHOLD
    ]


def _assess_sign_agreement(alignment: Alignment) -> Finding:
    agreement = alignment.sign_agreement
    statement = f"{agreement:.0%} of held-out pairs move in the expected direction"
    if alignment.direction_p > thresholds.MAX_DIRECTION_P_VALUE:
        return Finding(
            verdict="none",
            reason="The pairs share no direction beyond chance (sign-flip test, "
            f"p = {alignment.direction_p:.3f}); {statement}.",
            advice="Check that every pair is ordered from negative to positive. "
            f"{MORE_PAIRS_ADVICE}",
        )
    if agreement < thresholds.MIN_USABLE_AGREEMENT or agreement <= alignment.null_agreement:
        return Finding(
            verdict="none",
            reason=f"Only {statement}, where the chance level is {CHANCE_AGREEMENT:.0%}.",
            advice="The pairs do share a direction: try another layer, or a larger k.",
        )
    if alignment.backward_share > thresholds.MAX_BACKWARD_FRACTION:
        return Finding(
            verdict="none",
            reason=f"{alignment.backward_share:.0%} of the total movement along the axis runs "
            "backwards, so the axis follows a feature that the pairs change in both directions.",
            advice=REVIEW_PAIRS_ADVICE,
        )
    if agreement < thresholds.MIN_CLEAN_AGREEMENT:
        reason = f"Only {statement}; a clean subspace needs {thresholds.MIN_CLEAN_AGREEMENT:.0%}."
        return Finding(verdict="noisy", reason=reason, advice=REVIEW_PAIRS_ADVICE)
    return Finding(verdict="clean", reason=f"{statement}.")


def _assess_concept_scores(alignment: Alignment) -> Iterator[Finding]:
    agreement = alignment.score_agreement
    correlation = alignment.score_correlation
    if agreement is not None and agreement < thresholds.MIN_USABLE_AGREEMENT:
        reason = f"Only {agreement:.0%} of the pairs move in the direction of their concept scores."
        yield Finding(verdict="noisy", reason=reason, advice=REVIEW_PAIRS_ADVICE)
    elif correlation is not None and correlation.ci_high < 0:
        reason = (
            "Movement along the axis is negatively correlated with the change in concept score "
            f"(r = {correlation.value:.2f})."
        )
        yield Finding(verdict="noisy", reason=reason, advice=REVIEW_PAIRS_ADVICE)


def _assess_wording_transfer(diagnostics: Diagnostics) -> Iterator[Finding]:
    wording = diagnostics.wording
    if wording is None:
        return
    if wording.only:
        yield Finding(
            verdict="clean",
            reason=f"The pairs make one edit, {wording.only}, so every result applies to that "
            "wording and not to a broader concept.",
            advice="If the concept has other wordings, write pairs that use them.",
        )
        return
    agreement = wording.sign_agreement
    if agreement is None:
        return
    if agreement < thresholds.MIN_CLEAN_AGREEMENT <= diagnostics.alignment.sign_agreement:
        yield Finding(
            verdict="noisy",
            reason=f"The pairs use {wording.count} wordings, and only {agreement:.0%} move in the "
            "expected direction when their own wording is held out.",
            advice="Use more wordings of the concept, and check that all have the same meaning.",
        )


def _assess_split_half_stability(stability: Stability | None) -> Finding:
    if stability is None:
        return Finding(
            verdict="noisy",
            reason="The basis was supplied, so it cannot be refitted to test its stability.",
            advice="Test it on pairs that it was not trained on.",
        )
    largest_cosine = stability.cosines[0]
    smallest_cosine = stability.cosines[-1]
    is_at_chance = largest_cosine <= stability.null_cosine < thresholds.MAX_INFORMATIVE_NULL
    if largest_cosine < thresholds.MIN_USABLE_COSINE or is_at_chance:
        reason = f"The subspace is unstable (largest split-half cosine {largest_cosine:.2f})."
        return Finding(verdict="none", reason=reason, advice=MORE_PAIRS_ADVICE)
    if smallest_cosine < thresholds.MIN_CLEAN_COSINE:
        has_stable_axis = largest_cosine >= thresholds.MIN_CLEAN_COSINE
        return Finding(
            verdict="noisy",
            reason="The subspace is only partly stable (smallest split-half cosine "
            f"{smallest_cosine:.2f}).",
            advice="Lower k_features." if has_stable_axis else MORE_PAIRS_ADVICE,
        )
    reason = f"The subspace is stable (split-half cosine {smallest_cosine:.2f})."
    return Finding(verdict="clean", reason=reason)


def _assess_group_stability(diagnostics: Diagnostics) -> Iterator[Finding]:
    if diagnostics.stability is None:
        return
    for name, group in diagnostics.stability.groups.items():
        is_reversed = group.sign_agreement < CHANCE_AGREEMENT < diagnostics.alignment.sign_agreement
        is_rotated = group.cosine < thresholds.MIN_GROUP_COSINE_RATIO * group.null_cosine
        if is_reversed or is_rotated:
            yield Finding(
                verdict="noisy",
                reason=f"Group {name} differs from the others (cosine {group.cosine:.2f} against "
                f"{group.null_cosine:.2f} for a random group; {group.sign_agreement:.0%} of its "
                "pairs move in the others' direction).",
                advice="Use pairs from the same domain as the observed texts.",
            )


def _assess_explained_variance(diagnostics: Diagnostics) -> Finding:
    low_rank = diagnostics.low_rank
    reason = (
        f"The subspace explains {low_rank.held_out_r2:.0%} of held-out pair differences (R²), "
        f"against {low_rank.unrelated_r2:.0%} of differences between unrelated texts."
    )
    if low_rank.held_out_r2 >= min(low_rank.unrelated_r2, thresholds.MAX_INFORMATIVE_NULL):
        return Finding(verdict="clean", reason=reason)
    is_aligned = diagnostics.alignment.sign_agreement >= thresholds.MIN_CLEAN_AGREEMENT
    return Finding(
        verdict="noisy" if is_aligned else "none",
        reason=reason,
        advice="Make the edits smaller, or try another layer.",
    )


def _assess_pairing(diagnostics: Diagnostics) -> Iterator[Finding]:
    if diagnostics.low_rank.pairing < thresholds.MIN_PAIRING_CORRELATION:
        yield Finding(
            verdict="noisy",
            reason="The two texts of a pair are hardly more alike than texts of different pairs.",
            advice="Check that the rows are aligned, and that each pair is one text, edited.",
        )


def _assess_curvature(diagnostics: Diagnostics) -> Iterator[Finding]:
    curvature = diagnostics.curvature
    if curvature is None:
        return
    is_curved = curvature >= thresholds.CURVATURE_THRESHOLD
    shape = "curved, not linear" if is_curved else "close to linear"
    reason = (
        f"The concept is {shape}: {curvature:.0%} of the variance between its values lies off a "
        "straight line."
    )
    k = len(diagnostics.texts.low)
    if is_curved and k == 1:
        advice = "Use a k_features of 2 or more, and steer along its manifold."
        yield Finding(verdict="noisy", reason=reason, advice=advice)
    else:
        yield Finding(verdict="clean", reason=reason)


def _report_unchecked_length(diagnostics: Diagnostics) -> Iterator[Finding]:
    if diagnostics.nuisances.keys().isdisjoint(LENGTH_NUISANCE_NAMES):
        reason = "Not checked: whether the axis follows length. The pairs' texts were not passed."
        yield Finding(verdict="clean", reason=reason)
