"""causalab's `concept_interchange` analysis: cross-validated swaps between the saved pairs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from causalab_concepts.errors import InputError
from causalab_concepts.integrations.causalab_hydra.analysis import (
    AnalysisSettings,
    ModelLoader,
    analyse_saved_subspaces,
)
from causalab_concepts.integrations.causalab_hydra.artifacts import SavedCell
from causalab_concepts.interchange.task import InterchangeTask
from causalab_concepts.interchange.validation import cross_validate
from causalab_concepts.pipeline.results import Results
from causalab_concepts.study.interchange_runner import run_additional_interchange_tests
from causalab_concepts.study.sections.interchange import Position, SharedInterchangeConfig
from causalab_concepts.subspace.pair_activations import PairActivations

ANALYSIS_NAME = "concept_interchange"


class InterchangeSettings(AnalysisSettings, SharedInterchangeConfig):
    negative_answer: str | None = None
    positive_answer: str | None = None
    position: Position | None = None


def _run_cell_interchange(
    results: Results,
    cell: SavedCell,
    settings: InterchangeSettings,
    load_model: ModelLoader,
    seed: int,
) -> Iterator[Results]:
    texts = cell.texts
    (name,) = results.subspaces
    answers: Any = settings.negative_answer, settings.positive_answer
    rows = np.arange(len(texts.pairs[0]))
    if answers == (None, None):
        if texts.pair_answers is None:
            raise InputError("For pairs from a file, set negative_answer and positive_answer.")
        rows = np.flatnonzero(np.not_equal(*texts.pair_answers))
        answers = _select_rows(texts.pair_answers, rows)
    fitted_position: Any = "span" if texts.pair_spans else "last"
    cluster = texts.pair_cluster and _select_rows([texts.pair_cluster], rows)[0]
    task = InterchangeTask(
        load_model(),
        *_select_rows(texts.pairs, rows),
        *answers,
        position=fitted_position if settings.position is None else settings.position,
        template=settings.template,
        whole_regions=settings.whole_regions,
        spans=_select_rows(texts.pair_spans, rows),
        cluster=cluster,
    )
    assert cell.subspace.source
    site = cell.subspace.source.get_editable_site()
    sides = task.activations([site.layer], fitted_position, site.component, site.head)
    pairs = PairActivations(*sides, cluster=cluster, labels=_select_rows(texts.pair_labels, rows))
    interchange = cross_validate(task, cell.subspace, texts.options, seed, pairs)
    interchange = run_additional_interchange_tests(
        settings, task, cell.subspace, interchange, {cell.subspace.method: texts.options}, seed
    )
    results = results.with_interchange(name, interchange)
    cell.save_subspace(results.subspaces[name])
    yield results


def _select_rows(sides: Any, rows: np.ndarray) -> Any:
    """Return the `rows` of each list in `sides`, or None if `sides` is None."""
    return sides and tuple([side[row] for row in rows] for side in sides)


def main(cfg: Any) -> dict[str, Results]:
    return analyse_saved_subspaces(cfg, ANALYSIS_NAME, InterchangeSettings, _run_cell_interchange)
