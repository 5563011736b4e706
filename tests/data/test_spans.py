"""The spans of the edited words of a pair."""

from hypothesis import assume, given
from hypothesis import strategies as st

from causalab_concepts.data.spans import find_edited_spans

WORD_LISTS = st.lists(st.sampled_from(["a", "b", "cd", "."]), min_size=1, max_size=6)


@given(WORD_LISTS, WORD_LISTS)
def test_two_texts_are_equal_outside_their_edited_spans(first_words, second_words):
    assume(first_words != second_words)
    first = " ".join(first_words)
    second = " ".join(second_words)
    (first_start, first_stop), (second_start, second_stop) = find_edited_spans(first, second)
    assert first[:first_start].split() == second[:second_start].split()
    assert first[first_stop:].split() == second[second_stop:].split()
    assert first_start < first_stop
    assert second_start < second_stop
