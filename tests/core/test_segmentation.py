"""Word segmentation in each kind of script. All texts here are model-written."""

import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from causalab_concepts.core import segmentation
from causalab_concepts.core.text_diff import compute_word_diff


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't pay $5.", ["Don", "'", "t", "pay", "$", "5", "."]),
        ("iPhone手机12很好。", ["iPhone", "手", "机", "12", "很", "好", "。"]),
        ("𠮷田のホテル", ["𠮷", "田", "の", "ホテル"]),
        ("อาหารอร่อยมาก", ["อาหาร", "อร่อย", "มาก"]),
        ("किताब अच्छी है।", ["किताब", "अच्छी", "है", "।"]),
        ("مُحَمَّد می\u200cخواهم", ["مُحَمَّد", "می\u200cخواهم"]),
        ("cafe\u0301\u200bok 👍🏽", ["cafe\u0301", "ok", "👍🏽"]),
    ],
)
def test_each_script_is_split_into_words(text, expected):
    assert segmentation.split_words(text) == expected


@given(st.text(st.characters(min_codepoint=9, max_codepoint=126, exclude_categories=["Cc"])))
def test_ascii_texts_split_equally_on_the_ascii_and_unicode_paths(text):
    assert segmentation.split_words(f"{text} é")[:-1] == segmentation.split_words(text)


@given(st.text("ab 好𠮷のホカーกาิ่กि्क\u0301\u200d。!\n", max_size=30))
def test_word_spans_cover_every_character_except_whitespace(text):
    words = [text[start:stop] for start, stop in segmentation.find_word_spans(text)]
    assert words == segmentation.split_words(text)
    assert "".join(words) == re.sub(r"\s", "", text)


def test_composed_and_decomposed_letters_give_an_empty_diff():
    assert compute_word_diff("Le café", unicodedata.normalize("NFD", "le café")) == ((), ())
