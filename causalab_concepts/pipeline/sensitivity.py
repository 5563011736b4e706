"""The `sensitivity` section: refits that change one choice of the main fit, and other checks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.redaction import redact_error, redact_model_name
from causalab_concepts.core.sites import Layer
from causalab_concepts.data.observations import Observations
from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.effects.options import Options
from causalab_concepts.effects.quasi_experimental.matching import matching
from causalab_concepts.effects.quasi_experimental.transport import transport
from causalab_concepts.effects.result import Effect
from causalab_concepts.effects.robustness.confounding import confounding_bounds
from causalab_concepts.effects.robustness.linearity import dose_response_curve
from causalab_concepts.effects.robustness.specifications import negative_controls, specifications
from causalab_concepts.errors import InputError, Refused
from causalab_concepts.pipeline.corpus import Corpus
from causalab_concepts.pipeline.estimation import estimate_outcome_effect
from causalab_concepts.pipeline.settings import (
    EffectConfig,
    HubModel,
    SensitivityConfig,
    StageTwoConfig,
    SubspaceConfig,
)
from causalab_concepts.pipeline.stage_one import run_stage_one
from causalab_concepts.subspace.result import Subspace

# The name of the specification for each value of `sensitivity.controls`.
CONTROL_LABELS = {
    "residual": "with R",
    "covariates": "without R (total effect)",
    "outcome": "outcome-based control",
}
# Analyses that have yet to run, by their key in the results.
type AnalysisPlan = dict[str, Callable[[], Analysis]]


@dataclass(frozen=True)
class SubspaceRefitter:
    """Repeats Stage 1 on the same corpus with some of its `settings` changed.

    Attributes:
        row_indices: The indices of the observations that have the current outcome (default: all).
    """

    corpus: Corpus
    settings: SubspaceConfig
    row_indices: np.ndarray | None = None

    def encode_observations(self, layers: Sequence[Layer]) -> Activations:
        """Return the activations at `layers` of the observations in `row_indices`."""
        activations, _ = self.corpus.encode_observations(layers)
        if self.row_indices is None:
            return activations
        return select_activation_rows(activations, self.row_indices)

    def refit_subspaces(
        self, concepts: Iterable[str], seed: int, **overrides: Any
    ) -> Mapping[str, Subspace]:
        """Return the subspaces of `concepts`, with `overrides` of the `subspace` section's keys."""
        settings = self.settings.model_copy(update=overrides)
        encoded_pairs = self.corpus.encode_pairs(concepts, settings)
        return run_stage_one(encoded_pairs, settings, seed).subspaces


def select_activation_rows(activations: Activations, row_indices: np.ndarray) -> Activations:
    """Return the rows at the increasing `row_indices`, without a copy if those are all the rows."""
    if len(row_indices) == len(activations):
        return activations
    return activations[row_indices]


@dataclass(frozen=True)
class _SensitivityFitter:
    """Fits alternatives to `main_effect`, and reuses its `activations` where they apply."""

    main_effect: Effect
    activations: Activations
    observations: Observations
    settings: EffectConfig
    seed: int
    refitter: SubspaceRefitter

    @property
    def _main_layer_settings(self) -> dict[str, Any]:
        """The overrides that keep Stage 1 at the layers which the main fit chose."""
        assert self.activations.source
        return {"layers": list(self.activations.source.layers), "best_layers": 1}

    def fit_with_effect_settings(self, **overrides: Any) -> Effect:
        overrides = {"learner": self.main_effect.options.learner} | overrides
        settings = self.settings.model_copy(update=overrides)
        if not Options(settings.controls, settings.learner).real_edits:
            settings = settings.model_copy(update={"scale": None})
        return estimate_outcome_effect(
            self.main_effect.subspaces, self.activations, self.observations, settings, self.seed
        )

    def fit_with_subspace_settings(self, **overrides: Any) -> Effect:
        overrides = self._main_layer_settings | overrides
        subspaces = self.refitter.refit_subspaces(
            self.main_effect.subspaces, self.seed, **overrides
        )
        source = next(iter(subspaces.values())).source
        activations = self.activations
        if source and source != activations.source:
            activations = self.refitter.encode_observations(source.layers)
        return estimate_outcome_effect(
            subspaces, activations, self.observations, self.settings, self.seed
        )

    def fit_with_model(self, model: HubModel) -> Effect:
        """Return the effect with another `model`, whose layers are searched anew."""
        assert self.refitter.corpus.with_model
        corpus = self.refitter.corpus.with_model(model)
        fitter = replace(self, refitter=replace(self.refitter, corpus=corpus))
        return fitter.fit_with_subspace_settings(
            layers="auto", best_layers=self.refitter.settings.best_layers, per_layer=False
        )

    def fit_with_negative_control(self, name: str) -> Effect:
        """Return the joint effect of the concepts and the negative control `name`.

        The control is estimated whatever its verdict, which is reported beside its effect.
        """
        control = self.refitter.refit_subspaces([name], self.seed, **self._main_layer_settings)
        subspaces = {**self.main_effect.subspaces, name: control[name].admitted(True)}
        return estimate_outcome_effect(
            subspaces, self.activations, self.observations, self.settings, self.seed
        )

    def plan_specifications(self, section: SensitivityConfig) -> dict[str, Callable[[], Effect]]:
        """Return a function that fits each alternative specification, by its label."""
        fits: dict[str, Callable[[], Effect]] = {}
        for k in section.k_features:
            fits[f"k = {k}"] = partial(self.fit_with_subspace_settings, k_features=k)
        for layers in section.layers:
            label = f"layer {', '.join(map(str, layers))}"
            fits[label] = partial(self.fit_with_subspace_settings, layers=layers, per_layer=False)
        for method in section.methods:
            fits[method] = partial(self.fit_with_subspace_settings, method=method, options={})
        for model in section.models:
            label = redact_model_name(model.name).rpartition("/")[2]
            fits[label] = partial(self.fit_with_model, model)
        for learner in section.learners:
            fits[learner] = partial(
                self.fit_with_effect_settings,
                learner=learner,
                learner_options={},
                penalty=None,
                repeats=1,
            )
        for controls in section.controls:
            penalty = None if controls == "covariates" else self.settings.penalty
            fits[CONTROL_LABELS[controls]] = partial(
                self.fit_with_effect_settings, controls=controls, penalty=penalty
            )
        return fits

    def compare_specifications(self, section: SensitivityConfig) -> Analysis:
        """Return the main effect beside each alternative, or beside the reason why it failed."""
        effects: dict[str, Effect | str] = {"main": self.main_effect}
        for label, fit in self.plan_specifications(section).items():
            try:
                effects[label] = fit()
            except (Refused, InputError) as error:
                effects[label] = redact_error(error)
        return specifications(effects)

    def analyze_negative_controls(self, names: Iterable[str]) -> Analysis:
        return negative_controls({name: self.fit_with_negative_control(name) for name in names})


def plan_sensitivity_analyses(
    effect: Effect,
    activations: Activations,
    observations: Observations,
    config: StageTwoConfig,
    seed: int,
    refitter: SubspaceRefitter,
) -> AnalysisPlan:
    """Return the checks of `effect` that `config` asks for, and those of any negative controls."""
    fitter = _SensitivityFitter(effect, activations, observations, config.effect, seed, refitter)
    section = config.sensitivity
    plan: AnalysisPlan = {}
    if section:
        plan["specifications"] = partial(fitter.compare_specifications, section)
    concepts = {*effect.concepts, *effect.refused}
    control_names = [name for name in refitter.corpus.pairs if name not in concepts]
    if control_names:
        plan["negative_controls"] = partial(fitter.analyze_negative_controls, control_names)
    if section is None:
        return plan
    if section.confounding:
        plan["confounding"] = partial(confounding_bounds, effect, section.confounding)
    for concept in effect.concepts:
        if section.linearity:
            plan[f"linearity/{concept}"] = partial(dose_response_curve, effect, concept)
        if section.matching:
            plan[f"matching/{concept}"] = partial(matching, effect, concept)
        if section.transport:
            plan[f"transport/{concept}"] = partial(transport, effect, concept)
    return plan
