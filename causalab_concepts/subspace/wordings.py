"""The wordings of a concept's edits. Pairs that remove and add the same words share a wording."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalab_concepts.core.grouping import renumber_codes
from causalab_concepts.core.text_diff import WordDiff, compute_word_diff, describe_edit

# Below 1, so that a few outliers do not hide that the pairs make a single edit.
MIN_DOMINANT_EDIT_FRACTION = 0.9


@dataclass(frozen=True)
class EditWordings:
    """The wording of each of m pairs.

    Attributes:
        word_diffs: The words that each pair's edit removes and adds.
        codes: (m,) equal for pairs with the same wording.
        dominant_edit: A description of the edit that nearly all the pairs make, if there is one.
    """

    word_diffs: list[WordDiff]
    codes: np.ndarray
    dominant_edit: str | None

    @classmethod
    def from_texts(cls, negative: Sequence[str], positive: Sequence[str]) -> EditWordings:
        word_diffs = []
        keys = []
        for negative_text, positive_text in zip(negative, positive, strict=True):
            word_diff = compute_word_diff(negative_text, positive_text)
            word_diffs.append(word_diff)
            # An edit of order or case alone changes no word, and counts as a distinct wording.
            keys.append(repr(word_diff) if any(word_diff) else positive_text)
        modal_diff, pair_count = Counter(word_diffs).most_common(1)[0]
        dominant_edit = None
        if pair_count >= MIN_DOMINANT_EDIT_FRACTION * len(word_diffs):
            index = word_diffs.index(modal_diff)
            dominant_edit = describe_edit(negative[index], positive[index])
        return cls(word_diffs, renumber_codes(np.array(keys, object)), dominant_edit)
