"""causalab's `concept_dml` analysis: Stage 2 on the task's prompts, or on a table of texts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import model_validator

from causalab_concepts.data.observations import Observations
from causalab_concepts.data.observations_spec import ObservationsSpec
from causalab_concepts.data.pairs import read_pairs
from causalab_concepts.errors import InputError
from causalab_concepts.integrations.causalab_hydra.analysis import (
    AnalysisSettings,
    ModelLoader,
    analyse_saved_subspaces,
)
from causalab_concepts.integrations.causalab_hydra.artifacts import SavedCell
from causalab_concepts.integrations.causalab_hydra.source import HostSource
from causalab_concepts.models.fingerprints import require_same_model
from causalab_concepts.models.intervention.experiment import build_unpaired_experiment
from causalab_concepts.models.intervention.readouts import (
    AnswerLogProbabilities,
    build_behaviour_readout,
)
from causalab_concepts.models.tokenization import TextTokenizer
from causalab_concepts.pipeline.corpus import Corpus
from causalab_concepts.pipeline.execution import iterate_stage_two_results
from causalab_concepts.pipeline.observation_checks import read_validated_observations
from causalab_concepts.pipeline.results import Results
from causalab_concepts.pipeline.sensitivity import SubspaceRefitter
from causalab_concepts.pipeline.settings import CurveConfig, StageTwoConfig, SubspaceConfig
from causalab_concepts.study.interchange_runner import build_interchange_task
from causalab_concepts.study.model_loading import load_alternative_encoder
from causalab_concepts.study.sections.model import ModelConfig

ANALYSIS_NAME = "concept_dml"


class DmlSettings(AnalysisSettings, StageTwoConfig):
    negative_answer: str | None = None
    positive_answer: str | None = None
    manifold: CurveConfig | None = None

    @property
    def allows_rejected(self) -> bool:
        return self.allow_rejected or self.effect.allow_rejected

    @model_validator(mode="after")
    def _check_outcome(self) -> DmlSettings:
        if self.data:
            self.reject_keys(["negative_answer", "positive_answer"], "cannot go with `data`")
        else:
            self.reject_keys(["panel"], "needs `data`")
        for spec in (*filter(None, [self.data]), *self.negative_controls.values()):
            spec.reject_keys(["embeddings"], "cannot act in causalab, which has its own model")
        return self


def _measure_model_outcome(
    cell: SavedCell, settings: DmlSettings, load_model: ModelLoader
) -> np.ndarray:
    """Return each prompt's gap between two answers, or else its own answer's log-probability."""
    network = load_model()
    prompts = cell.texts.prompts
    assert cell.subspace.source
    require_same_model(cell.subspace.source, network.model)
    readout = build_behaviour_readout(
        network, len(prompts), settings.negative_answer, settings.positive_answer
    )
    readout = readout or AnswerLogProbabilities(network, [cell.texts.prompt_answers], len(prompts))
    experiment = build_unpaired_experiment(
        network, readout, TextTokenizer(network)(prompts, "last")
    )
    unedited_outputs = experiment.run(lambda _: [], 0)[0]
    return unedited_outputs[:, 0]


def _read_observations(
    name: str, cell: SavedCell, settings: DmlSettings, load_model: ModelLoader
) -> Observations:
    """Return the observations. A text that equals a stripped prompt is replaced by that prompt."""
    saved = cell.texts
    config = settings
    if settings.data is None:
        table = pd.DataFrame(
            {"text": saved.prompts, "outcome": _measure_model_outcome(cell, settings, load_model)}
        )
        config = settings.model_copy(update={"data": ObservationsSpec(path=table)})
    data = read_validated_observations(config, [name])
    row_by_prompt = {prompt.strip(): row for row, prompt in enumerate(saved.prompts)}
    if data.spans:
        return data
    rows = [row_by_prompt.get(text, -1) for text in data.texts]
    if saved.prompt_spans and -1 in rows:
        raise InputError(
            f"The text in row {data.rows[rows.index(-1)]} of {data.table.name} is not one of the "
            "task's prompts, so its position is unknown. Name the phrase to read in `data.span`."
        )
    return replace(
        data,
        texts=[
            text if row < 0 else saved.prompts[row]
            for row, text in zip(rows, data.texts, strict=True)
        ],
        spans=saved.prompt_spans and [saved.prompt_spans[row] for row in rows],
        # Prompts that differ only after the position have one activation.
        by_text=bool(settings.data) and not saved.prompt_spans,
    )


def _estimate_cell_effects(
    results: Results, cell: SavedCell, settings: DmlSettings, load_model: ModelLoader, seed: int
) -> Iterator[Results]:
    ((name, subspace),) = results.subspaces.items()
    saved = cell.texts
    assert subspace.source
    settings.check_applicable_settings(
        [name], bool(saved.prompt_spans), settings.manifold is not None
    )
    source = HostSource(cell, load_model, subspace.source)
    site = subspace.source.model_dump(include={"layers", "component", "head", "pooling"})
    subspace_config = SubspaceConfig(
        method=subspace.method, options=saved.options, k_features=subspace.k, **site
    )
    controls = {label: read_pairs(spec) for label, spec in settings.negative_controls.items()}
    pairs = {**results.stage_one.pairs, **controls}
    corpus = Corpus(source, pairs, _read_observations(name, cell, settings, load_model))
    corpus = replace(
        corpus,
        task=lambda label: build_interchange_task(source.build_encoder(), pairs[label], None),
        with_model=lambda other: replace(
            corpus, source=load_alternative_encoder(other, ModelConfig(), subspace_config)
        ),
    )
    manifolds = {}
    curve = settings.manifold
    if curve:
        periodic = curve.periodic if "periodic" in curve.model_fields_set else saved.periodic
        manifolds[name] = cell.fit_prompt_manifold(subspace, periodic, curve.smoothing)
    yield from iterate_stage_two_results(
        results, SubspaceRefitter(corpus, subspace_config), settings, seed, manifolds
    )


def main(cfg: Any) -> dict[str, Results]:
    return analyse_saved_subspaces(cfg, ANALYSIS_NAME, DmlSettings, _estimate_cell_effects)
