"""`method: auto`, and the suggestion of another method for a rejected subspace."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from causalab_concepts.subspace.concept_fit import fit_and_diagnose, fit_and_diagnose_each_layer
from causalab_concepts.subspace.diagnostics.record import Finding, get_verdict_rank
from causalab_concepts.subspace.edit_pairs import EditPairs
from causalab_concepts.subspace.fit_settings import FitSettings
from causalab_concepts.subspace.preparation import PreparedConcept
from causalab_concepts.subspace.registry import AUTO_CANDIDATES, AUTO_METHOD
from causalab_concepts.subspace.result import Subspace

FitFunction = Callable[[PreparedConcept, FitSettings], Subspace]


def fit_concept(
    concept: PreparedConcept, settings: FitSettings, direction_p_value: float, per_layer: bool
) -> Subspace:
    """Return the concept's subspace from the requested or the best method, with its pairs.

    `direction_p_value` is from the test of a shared direction, which is the same for every method.
    """
    fit = partial(
        fit_and_diagnose_each_layer if per_layer else fit_and_diagnose,
        direction_p_value=direction_p_value,
    )
    if settings.method_name == AUTO_METHOD:
        subspace = _fit_best_candidate(fit, concept, settings)
    else:
        subspace = fit(concept, settings)
        if subspace.verdict == "none" and not settings.has_supplied_basis:
            subspace = subspace.with_findings(*_suggest_other_method(fit, concept, settings))
    if not subspace.directed:
        return subspace
    edit_pairs = EditPairs.from_sample(
        concept.pairs, concept.independent_pairs, concept.texts, settings.seed
    )
    return replace(subspace, edits=edit_pairs)


def _fit_best_candidate(
    fit: FitFunction, concept: PreparedConcept, settings: FitSettings
) -> Subspace:
    """Return the first candidate's subspace, unless it is not clean and the second is better."""
    settings = replace(settings, candidate_count=len(AUTO_CANDIDATES))
    default_method, alternative_method = AUTO_CANDIDATES
    default = fit(concept, settings.with_method(default_method))
    if default.verdict == "clean":
        return default
    alternative = fit(concept, settings.with_method(alternative_method))
    return alternative if _is_better_subspace(alternative, default) else default


def _is_better_subspace(alternative: Subspace, default: Subspace) -> bool:
    """Compare by verdict, then by held-out sign agreement, where one standard error is a tie."""
    if alternative.verdict != default.verdict:
        return get_verdict_rank(alternative.verdict) > get_verdict_rank(default.verdict)
    default_agreement = default.diagnostics.alignment.sign_agreement
    improvement = alternative.diagnostics.alignment.sign_agreement - default_agreement
    variance = default_agreement * (1 - default_agreement) / default.diagnostics.units
    return bool(improvement > np.sqrt(variance))


def _suggest_other_method(
    fit: FitFunction, concept: PreparedConcept, settings: FitSettings
) -> list[Finding]:
    """Return a finding for the first other candidate whose subspace is usable, if there is one."""
    concept = replace(concept, options={})
    for name in AUTO_CANDIDATES:
        if name == settings.method_name:
            continue
        if fit(concept, settings.with_method(name)).verdict != "none":
            reason = f"`method: {name}` finds a subspace in these pairs."
            return [Finding(verdict="none", reason=reason, advice=f"Set `method: {name}`.")]
    return []
