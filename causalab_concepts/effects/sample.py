"""One sample of observations, and the fits of θ and ψ in it for any set of concepts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.data.labels import Labels
from causalab_concepts.data.pairs_spec import Scale
from causalab_concepts.effects.crossfit import CrossFit, cross_fit
from causalab_concepts.effects.design.builder import build_design
from causalab_concepts.effects.design.design import MIN_RELIABLE_CLUSTERS, Design
from causalab_concepts.effects.design.folds import count_folds, draw_folds
from causalab_concepts.effects.edit_effect.fitting import (
    fit_unscaled_edit_effects,
    select_directed_subspaces,
)
from causalab_concepts.effects.edit_effect.fixed_texts import (
    build_fixed_text_learner,
    has_few_repeated_texts,
)
from causalab_concepts.effects.edit_effect.result import EditEffects, apply_labels
from causalab_concepts.effects.nuisance.interface import Controls, Halves
from causalab_concepts.effects.nuisance.ridge import Ridge
from causalab_concepts.effects.options import Options
from causalab_concepts.effects.partially_linear.projections import stack_joint_bases
from causalab_concepts.effects.result import Effect
from causalab_concepts.effects.result_builder import EffectBuilder, ThetaFit
from causalab_concepts.errors import OverlapError
from causalab_concepts.subspace.geometry import compute_coordinates, concatenate_bases
from causalab_concepts.subspace.result import Subspace

FIXED_TEXT_FOLD_COUNT = 2  # a fixed design needs no folds, so it may have as few as two texts


def _allows_fixed_design(text_codes: np.ndarray, options: Options) -> bool:
    return options.real_edits and has_few_repeated_texts(text_codes)


def build_design_for_options(
    y: ArrayLike, text_codes: np.ndarray, options: Options, **columns: Any
) -> Design:
    """Return `build_design` of the `columns`, checked for the folds that `options` will use."""
    may_be_fixed = _allows_fixed_design(text_codes, options)
    folds = FIXED_TEXT_FOLD_COUNT if may_be_fixed else count_folds(options.folds)
    return build_design(y, text_codes, folds=folds, fixed_texts=may_be_fixed, **columns)


@dataclass(frozen=True)
class ObservedSample:
    """A design with its rows' (n, d) `activations` and, where they are known, their `texts`."""

    design: Design
    activations: np.ndarray
    texts: np.ndarray | None
    options: Options
    scales: Mapping[str, Scale]
    labels: Labels
    covariate_names: Sequence[str] = ()

    def estimate_effects(self, subspaces: Mapping[str, Subspace]) -> Effect:
        """Return the concepts' effects. If they lack overlap, drop each that lacks it alone."""
        try:
            return self._estimate_jointly(subspaces)
        except OverlapError:
            if len(subspaces) == 1:
                raise
            refusals = self._find_overlap_refusals(subspaces)
            if not refusals or len(refusals) == len(subspaces):
                raise
        remaining = {name: subspace for name, subspace in subspaces.items() if name not in refusals}
        return replace(self.estimate_effects(remaining), refused=refusals)

    def _find_overlap_refusals(self, subspaces: Mapping[str, Subspace]) -> dict[str, OverlapError]:
        refusals = {}
        for concept, subspace in subspaces.items():
            try:
                self._estimate_jointly({concept: subspace})
            except OverlapError as error:
                refusals[concept] = OverlapError(f"No effect of {concept}. {error}")
        return refusals

    def _estimate_jointly(self, subspaces: Mapping[str, Subspace]) -> Effect:
        theta_fit = self._fit_theta(subspaces)
        directed = select_directed_subspaces(subspaces)
        edit_effects = None
        if self.options.real_edits and directed and not theta_fit.has_fixed_texts:
            edit_effects = self.fit_edit_effects(directed, theta_fit.cross_fit.folds)
        builder = EffectBuilder(subspaces, theta_fit, edit_effects, self.options)
        return builder.build_effect(self.texts, has_labels=bool(self.labels.sides))

    def fit_edit_effects(self, subspaces: Mapping[str, Subspace], folds: np.ndarray) -> EditEffects:
        """Return the fits of ψ for directed `subspaces`, with this sample's scales and labels."""
        edit_effects = fit_unscaled_edit_effects(
            self.design,
            self.activations,
            self.texts,
            subspaces,
            folds,
            self.options,
            self.covariate_names,
        )
        return apply_labels(replace(edit_effects, scales=self.scales), self.labels)

    def _fit_theta(self, subspaces: Mapping[str, Subspace]) -> ThetaFit:
        """Return the paper's joint regression or, if fixed texts rule it out, the matched fit."""
        basis = concatenate_bases(
            {concept: subspace.basis for concept, subspace in subspaces.items()}
        )
        controls = Controls(self.activations, basis, self.options.controls == "residual")
        text_codes = self.design.text_codes
        may_be_fixed = _allows_fixed_design(text_codes, self.options)
        has_too_few_texts = (
            text_codes.max() + 1 < MIN_RELIABLE_CLUSTERS
            or self.design.compute_dominant_weight_fraction(text_codes)
        )
        if may_be_fixed and has_too_few_texts:
            return self._fit_fixed_texts(subspaces, controls)
        try:
            return ThetaFit(self.design, controls, self._cross_fit_theta(subspaces, controls))
        except OverlapError:
            if not may_be_fixed:
                raise
        return self._fit_fixed_texts(subspaces, controls)

    def _cross_fit_theta(self, subspaces: Mapping[str, Subspace], controls: Controls) -> CrossFit:
        design = self.design
        if self.options.controls == "outcome":
            design = self._add_prognostic_score(controls)
        unit_count = min(subspace.diagnostics.units for subspace in subspaces.values())
        half_bases = stack_joint_bases(subspaces)[1:].reshape(-1, 2, *controls.basis.shape)
        treatments = compute_coordinates(self.activations, controls.basis)
        return cross_fit(design, treatments, controls, self.options, Halves(half_bases, unit_count))

    def _add_prognostic_score(self, controls: Controls) -> Design:
        """Return the design with R's out-of-fold prediction of Y as one more covariate."""
        folds = draw_folds(self.design, self.options.folds, 1, self.options.seed)[0]
        score = Ridge(self.options.penalty).compute_prognostic_score(self.design, controls, folds)
        covariates = np.c_[self.design.covariates, score / (score.std() or 1)]
        return replace(self.design, covariates=covariates)

    def _fit_fixed_texts(self, subspaces: Mapping[str, Subspace], controls: Controls) -> ThetaFit:
        learner = build_fixed_text_learner(self.design, self.activations, self.texts, subspaces)
        design = self.design.with_fixed_texts(learner.notes)
        options = replace(
            self.options,
            learner=learner,
            scale=None,
            folds=FIXED_TEXT_FOLD_COUNT,
            repeats=1,
            min_overlap=0,
        )
        treatments = compute_coordinates(self.activations, controls.basis)
        fit = cross_fit(design, treatments, controls, options)
        return ThetaFit(design, controls, fit, fixed_text_steps=learner.weights.T @ treatments)
