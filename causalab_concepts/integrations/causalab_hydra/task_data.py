"""The prompts of the host's dataset, and the pairs from the task or from a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.config_base import validate_config
from causalab_concepts.data.pairs import Pairs, read_pairs
from causalab_concepts.data.pairs_spec import PairsSpec
from causalab_concepts.data.spans import Span
from causalab_concepts.errors import InputError
from causalab_concepts.integrations.causalab_hydra.artifacts import CellTexts
from causalab_concepts.integrations.causalab_hydra.collection import (
    GridPoint,
    collect_cell_activations,
    locate_position_tokens,
)
from causalab_concepts.integrations.causalab_hydra.pairs import (
    sample_minimal_pairs,
    select_host_pairs,
)
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenization import TextTokenizer
from causalab_concepts.subspace.pair_activations import PairActivations


@dataclass(frozen=True)
class EncodedCell:
    """The activations at one cell of the grid, of the `prompts` and of the `pairs`."""

    prompts: Activations
    pairs: PairActivations


def _get_trace_answer(trace: Any) -> str:
    answer = trace["raw_output"]
    return str(answer[0] if isinstance(answer, list | tuple) else answer)


def _read_pair_file(settings: dict[str, Any]) -> Pairs:
    spec = validate_config(PairsSpec, settings, Path())
    spec.reject_keys(["span", "embeddings"], "cannot act in causalab, which reads the last token")
    spec.reject_keys(["scale"], "is set as `concept_dml.effect.scale` in causalab")
    return read_pairs(spec)


class TaskData:
    """What a subspace is fitted on. `settings` is the config node of the method.

    Attributes:
        pair_traces: The host's traces of all the negative sides, then of the positive ones. Pairs
            from a file have none.
    """

    def __init__(self, cfg: Any, settings: dict[str, Any], task: Any, dataset: list[Any]) -> None:
        self.task = task
        self.prompt_traces = [example["input"] for example in dataset]
        self.options = settings.pop("options", {})
        self.allow_rejected = settings.pop("allow_rejected", False)
        self.pair_traces: list[Any] = []
        if settings:
            self.pairs = _read_pair_file(settings)
            return
        resampled = cfg.task.get("resample_variable", "all")
        if resampled == "all":
            trace_pairs = sample_minimal_pairs(task, dataset, cfg.seed)
        else:
            trace_pairs = select_host_pairs(task, dataset, resampled)
        negative = [trace for trace, _ in trace_pairs]
        positive = [trace for _, trace in trace_pairs]
        self.pair_traces = negative + positive
        self.pairs = Pairs.from_texts(
            [trace["raw_input"] for trace in negative],
            [trace["raw_input"] for trace in positive],
            labels=[self._label_traces(negative), self._label_traces(positive)],
        )

    def _label_traces(self, traces: list[Any]) -> list[int]:
        return [self.task.intervention_value_index({"input": trace}) for trace in traces]

    def _split_sides[T](self, items: list[T]) -> tuple[list[T], list[T]]:
        return items[: len(self.pairs)], items[len(self.pairs) :]

    def _build_cell_texts(self, spans: list[Span] | None) -> CellTexts:
        """`spans` are those of the prompts, then of the pairs' sides."""
        pairs = self.pairs
        prompt_count = len(self.prompt_traces)
        pair_answers = [_get_trace_answer(trace) for trace in self.pair_traces]
        return CellTexts(
            prompts=[trace["raw_input"] for trace in self.prompt_traces],
            prompt_answers=[_get_trace_answer(trace) for trace in self.prompt_traces],
            prompt_labels=self._label_traces(self.prompt_traces),
            values=[str(value) for value in self.task.intervention_values],
            periodic=self.task.is_cyclic,
            prompt_spans=spans and spans[:prompt_count],
            pairs=(pairs.negative, pairs.positive),
            pair_answers=self._split_sides(pair_answers) if pair_answers else None,
            pair_spans=self._split_sides(spans[prompt_count:]) if spans else None,
            pair_labels=pairs.labels and np.array(pairs.labels).tolist(),
            pair_rows=pairs.rows.tolist(),
            pair_cluster=None if pairs.cluster is None else list(pairs.cluster),
            options=self.options,
        )

    def encode_at_position(
        self, network: ModelWrapper, position: Any, cells: list[GridPoint], component: str
    ) -> tuple[CellTexts, dict[GridPoint, EncodedCell]]:
        """Return the texts, and the activations at each of the `cells` of one token position."""
        pair_texts = self.pairs.negative + self.pairs.positive
        traces = self.prompt_traces + self.pair_traces
        inputs, spans = locate_position_tokens(network, traces, position)
        if not self.pair_traces:
            if spans:
                raise InputError("Pairs from a file have no task variables. Use `last_token`.")
            inputs += TextTokenizer(network)(pair_texts, "last")
        texts = self._build_cell_texts(spans)
        activations_by_cell = collect_cell_activations(
            network, inputs, texts.prompts + pair_texts, cells, component, not spans
        )
        negative_start = len(self.prompt_traces)
        positive_start = negative_start + len(self.pairs)
        encoded_cells = {}
        for cell, activations in activations_by_cell.items():
            negative = activations[negative_start:positive_start]
            positive = activations[positive_start:]
            pairs = PairActivations.from_pairs(self.pairs, negative, positive)
            encoded_cells[cell] = EncodedCell(activations[:negative_start], pairs)
        return texts, encoded_cells
