"""Detection of pairs that look reversed, duplicated or not minimal."""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from causalab_concepts.core.segmentation import split_normalized_words
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.result import Subspace

MIN_SHARED_WORD_FRACTION = 0.4
MAX_COMPARED_WORDS = 2000  # in each text, since matching them takes quadratic time


def audit_pairs(
    negative: Iterable[str], positive: Iterable[str], subspace: Subspace | None = None
) -> pd.DataFrame:
    """Return a row for each suspicious pair, under its index in the input.

    With the `subspace` that was fitted on these pairs, it also finds those that run backwards.

    Args:
        negative, positive: The two texts of each pair.

    Returns:
        The `problem`; `words_shared`, from 0 to 1; `movement`, in typical edits; and both texts.

    Examples:
        >>> first, second = ["It was bad.", "It was good."], ["It was good.", "It was bad."]
        >>> cc.audit_pairs(first, second)["problem"][1]
        'reverse of an earlier pair'
    """
    pairs = list(zip(negative, positive, strict=True))
    if subspace and len(subspace.movement) != len(pairs):
        raise InputError(
            f"`subspace` was fitted on {len(subspace.movement)} pairs, not on these {len(pairs)}."
        )
    seen_word_pairs = set()
    rows_by_index = {}
    for index, (negative_text, positive_text) in enumerate(pairs):
        negative_words = tuple(split_normalized_words(negative_text))
        positive_words = tuple(split_normalized_words(positive_text))
        shared_fraction = _compute_shared_word_fraction(negative_words, positive_words)
        movement = subspace.movement[index] if subspace else np.nan
        has_same_words = negative_words == positive_words
        has_earlier_reverse = (positive_words, negative_words) in seen_word_pairs
        checks = {
            "same words": has_same_words,
            "duplicate": (negative_words, positive_words) in seen_word_pairs,
            "reverse of an earlier pair": has_earlier_reverse and not has_same_words,
            "not minimal": shared_fraction < MIN_SHARED_WORD_FRACTION,
            "may be reversed": movement < 0,
        }
        seen_word_pairs.add((negative_words, positive_words))
        problems = [problem for problem, is_present in checks.items() if is_present]
        if problems:
            rows_by_index[index] = (
                "; ".join(problems),
                round(shared_fraction, 2),
                round(movement, 2),
                negative_text,
                positive_text,
            )
    columns = ["problem", "words_shared", "movement", "negative", "positive"]
    return pd.DataFrame(rows_by_index.values(), index=list(rows_by_index), columns=columns)


def _compute_shared_word_fraction(first_words: Sequence[str], second_words: Sequence[str]) -> float:
    """Return difflib's similarity ratio of two sequences of words, from 0 to 1."""
    matcher = SequenceMatcher(
        a=first_words[:MAX_COMPARED_WORDS], b=second_words[:MAX_COMPARED_WORDS], autojunk=False
    )
    return matcher.ratio()
