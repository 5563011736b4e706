"""Texts with a source of activations, from which every front end gets the stages' arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.sites import Layer
from causalab_concepts.data.observations import Observations
from causalab_concepts.data.pairs import Pairs
from causalab_concepts.data.spans import Span
from causalab_concepts.pipeline.settings import HubModel, SubspaceConfig
from causalab_concepts.pipeline.stage_one import EncodedPairs
from causalab_concepts.sources.interface import ActivationSource
from causalab_concepts.subspace.pair_activations import PairActivations
from causalab_concepts.subspace.registry import needs_interchange_task


@dataclass(frozen=True)
class Corpus:
    """The texts of an analysis, and the source of their activations.

    Attributes:
        source: Gives the activations of any of the texts.
        pairs: The pairs of each concept and of each negative control, by name.
        observations: The texts with outcomes, for Stage 2.
        scorers: Functions from n texts to (n,) nuisance scores, which a subspace should not track.
        task: Builds a concept's `InterchangeTask`, for a method that trains on the model.
        with_model: Builds a corpus of the same texts with another model, if one can be loaded.
        media_directories: If the texts are paths of images or sounds, the directory that each
            table's paths are relative to: by concept, and under None for the observations.
    """

    source: ActivationSource
    pairs: Mapping[str, Pairs]
    observations: Observations | None = None
    scorers: Mapping[str, Callable[[Sequence[str]], np.ndarray]] = field(default_factory=dict)
    task: Callable[[str], Any] | None = None  # naming the task's type would import torch
    with_model: Callable[[HubModel], Corpus] | None = None
    media_directories: Mapping[str | None, Path] = field(default_factory=dict)

    def resolve_media_paths(self, concept: str | None, texts: list[str]) -> list[str]:
        """Return `texts` joined to their table's directory if they name files, else unchanged."""
        if not self.media_directories:
            return texts
        directory = self.media_directories[concept]
        return [str(directory / text) for text in texts]

    def encode_pairs(
        self, concepts: Iterable[str], settings: SubspaceConfig
    ) -> dict[str, EncodedPairs]:
        """Return the pairs of each of `concepts`, with their activations and nuisance scores.

        All the texts are encoded in one call, since concepts often share some.
        """
        source = self.source if settings.layers == "auto" else self.source.at(settings.layers)
        pairs_by_concept = {name: self.pairs[name] for name in concepts}
        texts = []
        for name, pairs in pairs_by_concept.items():
            texts += self.resolve_media_paths(name, pairs.negative + pairs.positive)
        spans = None
        if source.identity.pooling == "span":
            spans = _concatenate_spans(pairs_by_concept.values())
        activations, is_truncated = source.read(texts, spans)
        scores_by_scorer = {name: scorer(texts) for name, scorer in self.scorers.items()}

        encoded_pairs = {}
        start = 0
        for name, pairs in pairs_by_concept.items():
            middle = start + len(pairs)
            stop = middle + len(pairs)
            nuisances = dict(pairs.nuisances)
            for scorer_name, scores in scores_by_scorer.items():
                nuisances[scorer_name] = scores[start:stop].reshape(2, -1).T  # (pairs, sides)
            pair_activations = replace(
                PairActivations.from_pairs(
                    pairs, activations[start:middle], activations[middle:stop]
                ),
                nuisances=nuisances,
                options=self._build_method_options(name, settings.method),
            )
            is_pair_truncated = is_truncated[start:middle] | is_truncated[middle:stop]
            truncated_rows = pairs.rows[is_pair_truncated].tolist()
            encoded_pairs[name] = EncodedPairs(pairs, pair_activations, truncated_rows)
            start = stop
        return encoded_pairs

    def _build_method_options(self, concept: str, method: str) -> dict[str, Any]:
        if self.task and needs_interchange_task(method):
            return {"task": self.task(concept)}
        return {}

    def encode_observations(self, layers: Sequence[Layer]) -> tuple[Activations, list[int]]:
        """Return the (n, d) activations at `layers`, and the row numbers of truncated texts."""
        assert self.observations
        source = self.source.at(layers)
        texts = self.resolve_media_paths(None, self.observations.texts)
        activations, is_truncated = source.read(texts, self.observations.spans)
        return activations, self.observations.rows[is_truncated].tolist()


def _concatenate_spans(concept_pairs: Iterable[Pairs]) -> list[Span]:
    """Return the spans of each concept's negative texts and then of its positive texts."""
    spans: list[Span] = []
    for pairs in concept_pairs:
        for side_spans in pairs.find_spans():
            spans.extend(side_spans)
    return spans
