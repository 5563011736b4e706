"""The words that an edit removes from a text and adds to it."""

from collections import Counter
from typing import NamedTuple

from causalab_concepts.core.segmentation import join_words, split_normalized_words

MAX_QUOTED_CHARACTERS = 80

# The removed words, then the added words. It is a plain tuple because its `repr` is a sort key
# that decides fold assignments.
WordDiff = tuple[tuple[str, ...], tuple[str, ...]]


class _EditedWords(NamedTuple):
    removed: list[str]
    added: list[str]


def _find_edited_words(before: str, after: str) -> _EditedWords:
    """Return the words that an edit removes and those that it adds, in order of appearance."""
    counts_before = Counter(split_normalized_words(before))
    counts_after = Counter(split_normalized_words(after))
    removed = counts_before - counts_after
    added = counts_after - counts_before
    return _EditedWords(list(removed.elements()), list(added.elements()))


def compute_word_diff(before: str, after: str) -> WordDiff:
    """Return the removed and the added words, sorted so that equal edits compare equal."""
    words = _find_edited_words(before, after)
    return tuple(sorted(words.removed)), tuple(sorted(words.added))


def describe_edit(before: str, after: str) -> str | None:
    """Return a phrase such as "adding “please”", or None if the edit changes no word."""
    words = _find_edited_words(before, after)
    removed = join_words(words.removed)[:MAX_QUOTED_CHARACTERS]
    added = join_words(words.added)[:MAX_QUOTED_CHARACTERS]
    if removed and added:
        return f"replacing “{removed}” with “{added}”"
    if removed:
        return f"removing “{removed}”"
    if added:
        return f"adding “{added}”"
    return None
