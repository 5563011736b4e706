"""The pairs and the observed texts that the report quotes."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from os.path import commonprefix
from typing import NamedTuple

import numpy as np

from causalab_concepts.core.redaction import redact_path
from causalab_concepts.core.segmentation import find_word_spans
from causalab_concepts.pipeline.results import Results

EXCERPT_COUNT = 4
MAX_EXCERPT_CHARACTERS = 400


class TextRun(NamedTuple):
    """Consecutive words of one side of a pair."""

    text: str
    is_edited: bool


@dataclass(frozen=True)
class PairExcerpt:
    """A pair's `row` in its file, its held-out `movement`, and its two `sides`."""

    row: int
    movement: float
    sides: tuple[list[TextRun], list[TextRun]]


def _truncate_text(text: str) -> str:
    if len(text) <= MAX_EXCERPT_CHARACTERS:
        return text
    return text[:MAX_EXCERPT_CHARACTERS] + "…"


def _split_excerpt(text: str, start: int) -> list[str]:
    """Return the words of an excerpt from character `start`, each with the whitespace after it."""
    excerpt = _truncate_text("…" + text[start:] if start > 0 else text)
    word_starts = [word_start for word_start, _ in find_word_spans(excerpt)]
    boundaries = [0, *word_starts[1:], len(excerpt)]
    return [excerpt[left:right] for left, right in pairwise(boundaries)]


def _mark_edited_words(negative: str, positive: str) -> tuple[list[TextRun], list[TextRun]]:
    """Return both texts as runs of words, starting shortly before the first edit."""
    shared_length = len(commonprefix([negative, positive]))  # noqa: RUF071 (these are not paths)
    start = max(shared_length - MAX_EXCERPT_CHARACTERS // 3, 0)
    negative_words = _split_excerpt(negative, start)
    positive_words = _split_excerpt(positive, start)
    matcher = SequenceMatcher(
        a=[word.strip() for word in negative_words],
        b=[word.strip() for word in positive_words],
        autojunk=False,
    )
    negative_runs = []
    positive_runs = []
    for tag, negative_start, negative_stop, positive_start, positive_stop in matcher.get_opcodes():
        is_edited = tag != "equal"
        negative_text = "".join(negative_words[negative_start:negative_stop])
        positive_text = "".join(positive_words[positive_start:positive_stop])
        negative_runs.append(TextRun(negative_text, is_edited))
        positive_runs.append(TextRun(positive_text, is_edited))
    return negative_runs, positive_runs


def select_extreme_pairs(results: Results, concept: str) -> dict[str, list[PairExcerpt]]:
    """Return the "Best" and the "Worst" pairs, by their held-out movement along the concept."""
    subspace = results.subspaces[concept]
    pairs = results.stage_one.pairs[concept]
    ranking = np.argsort(-subspace.movement)
    ranking = ranking[~np.isin(ranking, subspace.diagnostics.identical)]

    def build_excerpt(index: int) -> PairExcerpt:
        # In a study of images or sounds, a text is the path of a file.
        negative = redact_path(pairs.negative[index])
        positive = redact_path(pairs.positive[index])
        sides = _mark_edited_words(negative, positive)
        return PairExcerpt(pairs.rows[index], subspace.movement[index], sides)

    return {
        "Best": [build_excerpt(index) for index in ranking[:EXCERPT_COUNT]],
        "Worst": [build_excerpt(index) for index in ranking[::-1][:EXCERPT_COUNT]],
    }


def select_extreme_texts(results: Results, concept: str) -> list[tuple[str, str]]:
    """Return rows of the distinct observed texts that are lowest and highest on the first axis."""
    effect = results.effect
    observations = results.stage_two.observations
    assert effect and observations
    coordinates = effect.z[:, effect.axes(concept)[0]]
    _, first_occurrences = np.unique(effect.design.text_codes, return_index=True)
    ranking = effect.rows[first_occurrences[np.argsort(coordinates[first_occurrences])]]

    def build_excerpt(row: int) -> str:
        return _truncate_text(redact_path(observations.texts[row]))

    lowest = map(build_excerpt, ranking[:EXCERPT_COUNT])
    highest = map(build_excerpt, ranking[::-1][:EXCERPT_COUNT])
    return list(zip(lowest, highest, strict=True))
