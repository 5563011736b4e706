"""Stage 2: estimate the effects of the subspaces that pass the gate on each outcome."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.redaction import redact_error
from causalab_concepts.data.observations import Observations
from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.effects.quasi_experimental.panel_estimators import PANEL_ESTIMATORS
from causalab_concepts.effects.result import Effect
from causalab_concepts.effects.robustness.gold_labels import labelled_effects
from causalab_concepts.effects.robustness.moderators import moderator_effects
from causalab_concepts.effects.robustness.multiple_testing import adjust
from causalab_concepts.effects.robustness.subgroups import subgroup_effects
from causalab_concepts.errors import InputError, Refused, prefix_input_errors
from causalab_concepts.manifolds.effects import manifold_effect
from causalab_concepts.manifolds.manifold import Manifold
from causalab_concepts.pipeline.estimation import (
    build_design_arguments,
    build_panel_arguments,
    estimate_outcome_effect,
)
from causalab_concepts.pipeline.sensitivity import (
    AnalysisPlan,
    SubspaceRefitter,
    plan_sensitivity_analyses,
    select_activation_rows,
)
from causalab_concepts.pipeline.settings import EffectConfig, StageTwoConfig
from causalab_concepts.subspace.domain import DomainShift, domain_shift
from causalab_concepts.subspace.gate import select_usable_subspaces
from causalab_concepts.subspace.result import Subspace


@dataclass(frozen=True)
class OutcomeResults:
    """The results of Stage 2 for one outcome.

    Attributes:
        effect: None after a refusal, or if every usable concept has a manifold.
        analyses: The further analyses that completed, by key.
        not_run: The error message of each further analysis that failed, by key.
        refusal: The error with which a gate stopped the main fit.
    """

    effect: Effect | None = None
    analyses: Mapping[str, Analysis] = field(default_factory=dict)
    not_run: Mapping[str, str] = field(default_factory=dict)
    refusal: Refused | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return this outcome's entry of `outcomes` in results.json."""
        concept_effects = self.effect.concepts if self.effect else {}
        return {
            "effects": {name: effect.model_dump() for name, effect in concept_effects.items()},
            "stage2": self.effect.summary() if self.effect else None,
            "analyses": {name: analysis.summary() for name, analysis in self.analyses.items()},
            "not_run": dict(self.not_run),
            "refusal": str(self.refusal) if self.refusal else None,
        }


@dataclass(frozen=True)
class StageTwo:
    """The results of Stage 2.

    Attributes:
        subspaces: Those of Stage 1, with the findings of `domain_shifts` added to their verdicts.
        observations: The rows that were analysed.
        truncated_rows: The row numbers of the texts that exceeded the model's length limit.
        domain_shifts: How the observed texts differ from each concept's pairs.
        outcomes: The results for each outcome, by its name.
        multiple_tests: The multiplicity adjustment over all outcomes and concepts, if several.
    """

    subspaces: Mapping[str, Subspace] = field(default_factory=dict)
    observations: Observations | None = None
    truncated_rows: list[int] = field(default_factory=list)
    domain_shifts: Mapping[str, DomainShift] = field(default_factory=dict)
    outcomes: Mapping[str, OutcomeResults] = field(default_factory=dict)
    multiple_tests: Analysis | None = None

    @property
    def effects(self) -> dict[str, Effect]:
        """The effect on each outcome that has one."""
        return {name: outcome.effect for name, outcome in self.outcomes.items() if outcome.effect}

    @property
    def refusal(self) -> Refused | None:
        """The first outcome's refusal if every outcome was refused, else None."""
        refusals = [outcome.refusal for outcome in self.outcomes.values()]
        return refusals[0] if refusals and all(refusals) else None

    def adjust_for_multiple_tests(self) -> StageTwo:
        """Return a copy in which `multiple_tests` is set, if there is more than one test."""
        test_count = sum(len(effect.concepts) for effect in self.effects.values())
        adjustment = adjust(self.effects) if test_count > 1 else None
        return replace(self, multiple_tests=adjustment)


def run_stage_two(
    subspaces: Mapping[str, Subspace],
    activations: Activations,
    observations: Observations,
    config: StageTwoConfig,
    seed: int,
    refitter: SubspaceRefitter,
    manifolds: Mapping[str, Manifold],
    progress: bool = False,
) -> StageTwo:
    """Return the results for every outcome. Each is what a study of that outcome alone would give.

    Args:
        activations: (n, d), with a row for each of the `observations`.
        refitter: Repeats Stage 1 for the sensitivity analyses.
        manifolds: The manifold of each concept that has one.
    """
    labels = observations.labels
    domain_shifts = {}
    checked_subspaces = {}
    for concept, subspace in subspaces.items():
        with prefix_input_errors(concept):
            shift = domain_shift(
                subspace, activations, labels.sides.get(concept), labels.probability
            )
        domain_shifts[concept] = shift
        checked_subspaces[concept] = subspace.with_findings(*shift.findings)

    outcomes = {}
    for outcome in observations.outcomes:
        outcome_observations, row_indices = observations.select_outcome(outcome)
        outcome_results = _analyze_outcome(
            checked_subspaces,
            select_activation_rows(activations, row_indices),
            outcome_observations,
            config,
            seed,
            replace(refitter, row_indices=row_indices),
            manifolds,
            progress,
        )
        if outcome_results.effect:
            effect = replace(outcome_results.effect, rows=row_indices)
            outcome_results = replace(outcome_results, effect=effect)
        outcomes[outcome] = outcome_results
    stage_two = StageTwo(
        checked_subspaces, observations, domain_shifts=domain_shifts, outcomes=outcomes
    )
    return stage_two.adjust_for_multiple_tests()


def _analyze_outcome(
    subspaces: Mapping[str, Subspace],
    activations: Activations,
    observations: Observations,
    config: StageTwoConfig,
    seed: int,
    refitter: SubspaceRefitter,
    manifolds: Mapping[str, Manifold],
    progress: bool,
) -> OutcomeResults:
    """Return the main fit and the further analyses, for observations of one outcome."""
    analyses: dict[str, Analysis] = {}
    not_run: dict[str, str] = {}

    def run_analyses(plan: AnalysisPlan) -> None:
        for key, run_analysis in plan.items():
            try:
                analyses[key] = run_analysis()
            except (Refused, InputError) as error:  # it is reported, and the others still run
                not_run[key] = redact_error(error)

    try:
        usable_subspaces = select_usable_subspaces(subspaces, config.effect.allow_rejected)[0]
        for concept, manifold in manifolds.items():
            usable_manifold = replace(manifold, subspace=usable_subspaces[concept])
            analyses["manifold_effect"] = _estimate_manifold_effect(
                usable_manifold, activations, observations, config.effect, seed
            )
        if manifolds.keys() == usable_subspaces.keys():
            # The k coordinates of a manifold's subspace are not an interpretable treatment.
            return OutcomeResults(analyses=analyses)
        run_analyses(_plan_panel_analyses(subspaces, activations, observations, config))
        effect = estimate_outcome_effect(
            subspaces, activations, observations, config.effect, seed, progress
        )
    except Refused as refusal:
        return OutcomeResults(analyses=analyses, not_run=not_run, refusal=refusal)
    run_analyses(_plan_column_analyses(effect, observations))
    run_analyses(
        plan_sensitivity_analyses(effect, activations, observations, config, seed, refitter)
    )
    return OutcomeResults(effect, analyses, not_run)


def _estimate_manifold_effect(
    manifold: Manifold,
    activations: Activations,
    observations: Observations,
    settings: EffectConfig,
    seed: int,
) -> Analysis:
    arguments = settings.build_estimator_arguments()
    del arguments["pair_uncertainty"]
    del arguments["scale"]
    return manifold_effect(
        observations.outcome,
        activations,
        manifold,
        **build_design_arguments(observations),
        **arguments,
        seed=seed,
    )


def _plan_column_analyses(effect: Effect, observations: Observations) -> AnalysisPlan:
    """Return the analyses of the subgroup, moderator and label columns of `observations`."""
    plan: AnalysisPlan = {}
    if observations.subgroup is not None:
        plan["subgroups"] = partial(subgroup_effects, effect, observations.subgroup)
    for name, values in observations.moderators.items():
        plan[f"moderator/{name}"] = partial(moderator_effects, effect, values)
    label_arguments = observations.labels.get_fit_arguments(effect.concepts)
    if label_arguments:
        plan["labelled"] = partial(labelled_effects, effect, **label_arguments)
    return plan


def _plan_panel_analyses(
    subspaces: Mapping[str, Subspace],
    activations: Activations,
    observations: Observations,
    config: StageTwoConfig,
) -> AnalysisPlan:
    """Return the panel estimators of `config`. Raise `Refused` if their concept fails the gate."""
    panel = config.panel
    if panel is None:
        return {}
    concept = panel.concept or next(iter(subspaces))
    subspace = subspaces[concept].admitted(config.effect.allow_rejected, concept)
    arguments = build_panel_arguments(observations, panel)
    arguments["activations"] = activations
    arguments["subspace"] = subspace
    arguments["cluster"] = observations.cluster
    return {name: partial(PANEL_ESTIMATORS[name], **arguments) for name in panel.estimators}
