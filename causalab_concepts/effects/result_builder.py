"""From the fits of θ and ψ to the reported estimates. `per_edit` is computed here alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from causalab_concepts.effects.crossfit import WEAK_OVERLAP, CrossFit
from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.edit_effect.result import EditEffects
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.effects.nuisance.interface import Controls
from causalab_concepts.effects.options import Options
from causalab_concepts.effects.partially_linear.estimands import (
    Estimands,
    fit_unadjusted_regression,
)
from causalab_concepts.effects.partially_linear.projections import (
    compute_projection_grams,
    compute_within_projection_grams,
    stack_joint_bases,
)
from causalab_concepts.effects.partially_linear.score import LinearFunctional, ResidualRegression
from causalab_concepts.effects.result import ConceptEffect, Effect, Slopes
from causalab_concepts.subspace.diagnostics.thresholds import ENTANGLEMENT_THRESHOLD
from causalab_concepts.subspace.geometry import compute_principal_cosines
from causalab_concepts.subspace.result import Subspace


@dataclass(frozen=True)
class ThetaFit:
    """The joint regression on the concepts' coordinates Z.

    For a fixed design, `fixed_text_steps` (K, K) holds each concept's mean matched difference in Z,
    which replaces the mean edit of its pairs.
    """

    design: Design
    controls: Controls
    cross_fit: CrossFit
    fixed_text_steps: np.ndarray | None = None

    @property
    def has_fixed_texts(self) -> bool:
        return self.fixed_text_steps is not None


def _estimate_functional_row(
    regression: ResidualRegression, functional: LinearFunctional, index: int
) -> Estimate:
    selector = np.eye(len(functional.weights))[[index]]
    return regression.estimate_functional(functional.apply_contrasts(selector))[0]


def _find_exploratory_reason(concept: str, subspaces: Mapping[str, Subspace]) -> str | None:
    subspace = subspaces[concept]
    if subspace.verdict != "clean":
        return f"Exploratory: the verdict is {subspace.verdict} for {concept}."
    for other_concept, other_subspace in subspaces.items():
        if other_concept == concept or other_subspace.verdict == "none":
            continue
        if (
            compute_principal_cosines(subspace.basis, other_subspace.basis)[0]
            >= ENTANGLEMENT_THRESHOLD
        ):
            names = " and ".join(sorted([concept, other_concept]))
            return f"Exploratory: {names} are entangled."
    return None


def _name_coordinates(subspaces: Mapping[str, Subspace]) -> list[str]:
    names = []
    for concept, subspace in subspaces.items():
        if subspace.k == 1:
            names.append(concept)
        else:
            names.extend(f"{concept}_{axis + 1}" for axis in range(subspace.k))
    return names


class EffectBuilder:
    """Builds an `Effect` from finished fits. `edit_effects` is None where ψ was not fitted."""

    def __init__(
        self,
        subspaces: Mapping[str, Subspace],
        theta_fit: ThetaFit,
        edit_effects: EditEffects | None,
        options: Options,
    ) -> None:
        self.subspaces = subspaces
        self.theta_fit = theta_fit
        self.edit_effects = edit_effects
        self.options = options
        self.exploratory_reasons = {
            concept: _find_exploratory_reason(concept, subspaces) for concept in subspaces
        }

        design = theta_fit.design
        activations = theta_fit.controls.states
        self.fit_regression = theta_fit.cross_fit.fit_regression(design)
        self.bases = stack_joint_bases(subspaces)
        self.moments = compute_projection_grams(activations, self.bases, design)
        self.within_group_moments = None
        if design.fixed_effects:
            self.within_group_moments = compute_within_projection_grams(
                activations, self.bases, design.fixed_effects, design.outcome
            )
        self.scales = Estimands.from_subspaces(subspaces, self.bases, self.moments, len(design))
        steps = theta_fit.fixed_text_steps
        if steps is not None:
            self.scales = replace(self.scales, per_edit=LinearFunctional(steps, steps[None, None]))

    def build_effect(self, texts: np.ndarray | None, has_labels: bool) -> Effect:
        concepts = {}
        first_axis = 0
        for index, (concept, subspace) in enumerate(self.subspaces.items()):
            axis_indices = first_axis + np.arange(subspace.k)
            concepts[concept] = self._build_concept_effect(concept, index, axis_indices)
            first_axis += subspace.k
        return Effect(
            names=_name_coordinates(self.subspaces),
            design=self.theta_fit.design,
            fit=self.theta_fit.cross_fit,
            regression=self.fit_regression,
            controls=self.theta_fit.controls,
            concepts=concepts,
            scales=self.scales,
            notes=self._list_notes(has_labels),
            options=self.options,
            subspaces=dict(self.subspaces),
            texts=texts,
            rows=np.arange(len(self.theta_fit.design)),
            edit_effects=self.edit_effects,
            fixed_texts=self.theta_fit.has_fixed_texts,
        )

    def _estimate_per_edit(self, concept: str, index: int) -> Estimate | None:
        """Return the headline estimate: from ψ if it was fitted, and otherwise θ times an edit."""
        if not self.subspaces[concept].directed:
            return None
        if self.edit_effects:
            return self.edit_effects.estimate_per_edit(concept)
        return _estimate_functional_row(self.fit_regression, self.scales.per_edit, index)

    def _build_concept_effect(
        self, concept: str, index: int, axis_indices: np.ndarray
    ) -> ConceptEffect:
        subspace = self.subspaces[concept]
        per_unit = self.scales.per_unit.apply_contrasts(np.eye(self.bases.shape[2])[axis_indices])
        within = None
        if self.within_group_moments is not None:
            within = self._estimate_marginal_slopes(
                subspace, axis_indices, self.within_group_moments
            )
        measurement = None
        if self.edit_effects and subspace.directed:
            measurement = self.edit_effects.build_measurement(concept)
        has_estimated_control = self.options.controls == "outcome"
        return ConceptEffect(
            per_edit=self._estimate_per_edit(concept, index),
            per_sd=_estimate_functional_row(self.fit_regression, self.scales.per_sd, index),
            per_unit=self.fit_regression.estimate_functional(per_unit),
            unadjusted=self._estimate_marginal_slopes(subspace, axis_indices, None),
            within=within,
            measurement=measurement,
            joint_p_value=self.fit_regression.compute_joint_p_value(per_unit),
            exploratory=has_estimated_control or bool(self.exploratory_reasons[concept]),
        )

    def _estimate_marginal_slopes(
        self, subspace: Subspace, axis_indices: np.ndarray, within_group_moments: np.ndarray | None
    ) -> Slopes:
        """Return one concept's slopes with no controls, or with the fixed effects alone."""
        fit = self.theta_fit.cross_fit
        regression, scales = fit_unadjusted_regression(
            subspace,
            axis_indices,
            fit.z,
            self.bases,
            self.moments,
            self.theta_fit.design,
            bool(fit.halves),
            within_group_moments,
        )
        per_edit = None
        if subspace.directed:
            per_edit = _estimate_functional_row(regression, scales.per_edit, 0)
        return Slopes(
            per_edit=per_edit,
            per_sd=_estimate_functional_row(regression, scales.per_sd, 0),
            per_unit=regression.estimate_functional(scales.per_unit),
        )

    def _list_notes(self, has_labels: bool) -> list[str]:
        design = self.theta_fit.design
        controls = self.theta_fit.controls
        reasons = [reason for reason in self.exploratory_reasons.values() if reason]
        notes = [*design.notes, *dict.fromkeys(reasons)]
        if self.options.controls == "outcome":
            notes.append("Exploratory: the interval treats the outcome-based control as known.")
        width = len(controls.basis)
        if len(design) < width and self.options.learner != "auto" and controls.fixed:
            notes.append(
                f"There are fewer rows than the {width} dimensions, so the controls are learnt "
                "poorly and confounding may remain."
            )
        overlap = self.theta_fit.cross_fit.overlap
        if overlap < WEAK_OVERLAP and not self.theta_fit.has_fixed_texts:
            notes.append(f"Overlap is weak: the controls leave {overlap:.0%} of Z's variance.")
        for concept, subspace in self.subspaces.items():
            if self.edit_effects and subspace.directed and not subspace.edits:
                notes.append(
                    f"The subspace of {concept} was saved without its pairs, so only their mean "
                    "edit of the activations is used. Fit it again to hold words and length fixed "
                    "too."
                )
        if self.theta_fit.has_fixed_texts and has_labels:
            notes.append(
                "These texts are a fixed design, so the labels are not needed, and were not used."
            )
        return notes
