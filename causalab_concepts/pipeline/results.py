"""The results of a whole study, and their form in results.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from causalab_concepts.core.display import NotebookDisplayMixin
from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.data.column_summary import ColumnSummary
from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.interchange.results import Interchange
from causalab_concepts.pipeline.experiment_results import Experiments
from causalab_concepts.pipeline.row_usage import RowUsage
from causalab_concepts.pipeline.run_metadata import RunMetadata
from causalab_concepts.pipeline.stage_one import StageOne
from causalab_concepts.pipeline.stage_two import OutcomeResults, StageTwo
from causalab_concepts.steering.results import DoseResponse
from causalab_concepts.subspace.result import Subspace

FORMAT = "causalab-concepts/results"
FORMAT_VERSION = 2
# The titles of the input tables, in the report and under `columns` in results.json.
PAIRS_TITLE = "Pairs of {concept}"
OBSERVATIONS_TITLE = "Observations"


@dataclass(frozen=True, repr=False)
class Results(NotebookDisplayMixin):
    """The results of a study, as `run_study` returns them.

    With several outcomes, `effects` has each outcome's effect. `effect`, `analyses` and `not_run`
    then describe the first outcome, and `of(name)` selects another.

    Attributes:
        run: The run's `config`, library `versions`, time (`created`) and `notes`.
        refusal: Why a gate stopped the study, or None.

    Examples:
        >>> study = {"concepts": {"praise": {"pairs": pairs[::3]}}, "subspace": {"layers": [0]}}
        >>> results = cc.run_study(study, model=lm)
        >>> list(results.subspaces), results.effect
        (['praise'], None)
    """

    run: RunMetadata = field(default_factory=RunMetadata)
    stage_one: StageOne = field(default_factory=StageOne)
    stage_two: StageTwo = field(default_factory=StageTwo)
    experiments: Experiments = field(default_factory=Experiments)
    refusal: str | None = None

    @property
    def subspaces(self) -> Mapping[str, Subspace]:
        """Each concept's subspace, whose verdict includes any findings of Stage 2."""
        return self.stage_two.subspaces or self.stage_one.subspaces

    @property
    def _first_outcome(self) -> OutcomeResults:
        return next(iter(self.stage_two.outcomes.values()), OutcomeResults())

    @property
    def outcome_name(self) -> str:
        """The name of the first outcome."""
        return next(iter(self.stage_two.outcomes), "the outcome")

    @property
    def effect(self) -> Effect | None:
        """The effect on the first outcome. None for Stage 1 alone, and after a `refusal`."""
        return self._first_outcome.effect

    @property
    def effects(self) -> dict[str, Effect]:
        """The effect on each outcome that was not refused, by the outcome's name."""
        return self.stage_two.effects

    @property
    def shared_analyses(self) -> dict[str, Analysis]:
        """The analyses that belong to no single outcome, by key."""
        analyses = {
            "multiple_tests": self.stage_two.multiple_tests,
            **self.stage_one.analyses,
            "paths": self.experiments.paths,
            "vocabulary": self.experiments.vocabulary,
        }
        return {key: analysis for key, analysis in analyses.items() if analysis}

    @property
    def analyses(self) -> dict[str, Analysis]:
        """The shared analyses and those of the first outcome, by key."""
        return {**self.shared_analyses, **self._first_outcome.analyses}

    @property
    def not_run(self) -> Mapping[str, str]:
        """The error message of each analysis of the first outcome that failed, by key."""
        return self._first_outcome.not_run

    @property
    def interchange(self) -> Mapping[str, Interchange]:
        """The results of the interchange interventions, by concept."""
        return self.experiments.interchange

    @property
    def steering(self) -> Mapping[str, DoseResponse]:
        """The steered texts and their scores, by concept."""
        return self.experiments.steering

    @property
    def config(self) -> dict[str, Any]:
        """The resolved settings as JSON values, without the user's directories."""
        return self.run.config

    @property
    def source(self) -> ModelIdentity | None:
        """The model, layers and pooling of the activations that the subspaces were fitted to."""
        return next((subspace.source for subspace in self.subspaces.values()), None)

    def of(self, outcome: str) -> Results:
        """Return these results with `outcome` as their only outcome."""
        require_choice("outcome", outcome, self.stage_two.outcomes)
        outcomes = {outcome: self.stage_two.outcomes[outcome]}
        return replace(self, stage_two=replace(self.stage_two, outcomes=outcomes))

    def with_experiments(self, **experiment_fields: Any) -> Results:
        """Return a copy in which these fields of `experiments` are replaced."""
        return replace(self, experiments=replace(self.experiments, **experiment_fields))

    def with_interchange(self, concept: str, interchange: Interchange) -> Results:
        """Return a copy with `interchange`, whose finding replaces that of an earlier one."""
        subspace = self.stage_one.subspaces[concept]
        findings = [finding for finding in subspace.findings if finding.kind != "interchange"]
        findings.append(interchange.finding)
        subspaces = {**self.stage_one.subspaces, concept: replace(subspace, findings=findings)}
        results = replace(self, stage_one=replace(self.stage_one, subspaces=subspaces))
        return results.with_experiments(interchange={concept: interchange})

    def require_effects(self) -> Mapping[str, Effect]:
        """Return `effects`. Raise `InputError` if there are none."""
        if not self.effects:
            raise InputError("These results have no effects: Stage 2 did not run, or was refused.")
        return self.effects

    def table(self) -> pd.DataFrame:
        """Return the effects as a tidy table, with an `outcome` column if there are several."""
        tables = {outcome: effect.table() for outcome, effect in self.require_effects().items()}
        table = pd.concat(tables, names=["outcome"]).reset_index(level=0).reset_index(drop=True)
        if len(self.stage_two.outcomes) > 1:
            return table
        return table.drop(columns="outcome")

    def _count_pair_rows(self, concept: str) -> RowUsage:
        pairs = self.stage_one.pairs[concept]
        diagnostics = self.subspaces[concept].diagnostics
        rows_by_reason = {
            **pairs.dropped,
            "identical_to_model": pairs.rows[diagnostics.identical].tolist(),
            "truncated": self.stage_one.truncated_rows.get(concept, []),
        }
        return RowUsage(diagnostics.pairs, rows_by_reason)

    def _count_observation_rows(self) -> RowUsage:
        observations = self.stage_two.observations
        assert observations
        rows_by_reason = {**observations.dropped, "truncated": self.stage_two.truncated_rows}
        return RowUsage(len(observations.rows), rows_by_reason)

    def describe_row_usage(self) -> list[tuple[str, int, list[str]]]:
        """Return each table's title, its count of used rows, and phrases on the affected rows."""
        usage_by_title = {}
        for concept in self.stage_one.pairs:
            usage_by_title[PAIRS_TITLE.format(concept=concept)] = self._count_pair_rows(concept)
        if self.stage_two.observations:
            usage_by_title[OBSERVATIONS_TITLE] = self._count_observation_rows()
        return [
            (title, usage.used_count, usage.describe_affected_rows())
            for title, usage in usage_by_title.items()
        ]

    def get_column_summaries(self) -> dict[str, list[ColumnSummary]]:
        """Return how the columns of each input table were parsed, by the table's title."""
        summaries = {}
        for concept, pairs in self.stage_one.pairs.items():
            summaries[PAIRS_TITLE.format(concept=concept)] = pairs.column_summaries
        if self.stage_two.observations:
            summaries[OBSERVATIONS_TITLE] = self.stage_two.observations.column_summaries
        return summaries

    def _serialize_row_usage(self) -> dict[str, Any]:
        pairs = {name: self._count_pair_rows(name).to_dict() for name in self.stage_one.pairs}
        record: dict[str, Any] = {"pairs": pairs}
        if self.stage_two.observations:
            record["observations"] = self._count_observation_rows().to_dict()
        return record

    def _serialize_column_summaries(self) -> dict[str, Any]:
        record = {}
        for title, summaries in self.get_column_summaries().items():
            record[title] = [summary.model_dump() for summary in summaries]
        return record

    def to_dict(self) -> dict[str, Any]:
        """Return the content of results.json, without its list of files."""
        outcomes = {name: outcome.to_dict() for name, outcome in self.stage_two.outcomes.items()}
        first_outcome = next(iter(outcomes.values()), OutcomeResults().to_dict())
        domain_shifts = self.stage_two.domain_shifts
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "concepts": {name: subspace.summary() for name, subspace in self.subspaces.items()},
            "effects": first_outcome["effects"],
            "stage2": first_outcome["stage2"],
            "outcomes": outcomes if len(outcomes) > 1 else {},
            "interchange": {
                name: interchange.model_dump(mode="json")
                for name, interchange in self.interchange.items()
            },
            "steering": {name: response.summary() for name, response in self.steering.items()},
            "domain_shift": {name: shift.model_dump() for name, shift in domain_shifts.items()},
            "analyses": {key: analysis.summary() for key, analysis in self.analyses.items()},
            "notes": self.run.notes,
            "not_run": dict(self.not_run),
            "refusal": self.refusal,
            "layers": list(self.source.layers) if self.source else None,
            "layer_separation": dict(self.stage_one.layer_separation),
            "inputs": self._serialize_row_usage(),
            "columns": self._serialize_column_summaries(),
            "config": self.config,
            "fast_paths": dict(self.run.fast_paths),
            "versions": self.run.versions,
            "created": self.run.created,
        }

    def __repr__(self) -> str:
        sections: list[object] = []
        for outcome in self.stage_two.outcomes.values():
            if outcome.effect is not None:
                sections.append(outcome.effect)
            sections.extend(outcome.analyses.values())
        sections.extend(self.shared_analyses.values())
        sections.extend(interchange.table() for interchange in self.interchange.values())
        sections.extend(self.steering.values())
        lines = [f"{name}: {subspace!r}" for name, subspace in self.subspaces.items()]
        lines.extend(map(repr, sections))
        if self.refusal:
            lines.append(self.refusal)
        return "\n".join(lines).strip()
