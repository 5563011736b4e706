"""Word segmentation for every script. All code that needs the words of a text calls this module.

A word is a run of letters, digits and combining marks, or one grapheme cluster of another kind,
such as a punctuation mark or an emoji. Two rules serve scripts that are written without spaces:

- Each Han character is a word, as in Unicode's UAX #29. A dictionary would split one term in
  different ways in different contexts, so that no single feature would indicate it.
- ICU's dictionaries split the runs of kana, Thai, Lao, Khmer and Burmese.
"""

import re
import unicodedata
from collections.abc import Iterable

import regex
from icu4py.breakers import WordBreaker

WORD_PATTERN = regex.compile(
    r"""
    # Joiners (U+200C and U+200D) occur inside Persian and Indic words.
    [[\p{L}\p{N}_]--\p{Han}] [[\p{L}\p{N}\p{M}_\p{Join_Control}]--\p{Han}]*
    # A zero-width space (U+200B) separates words.
    | (?![\s\u200b]) \X
    """,
    regex.VERBOSE | regex.VERSION1,
)
# For an ASCII text, the standard library finds the same words faster.
ASCII_WORD_PATTERN = re.compile(r"\w+|[^\w\s]")
DICTIONARY_SCRIPTS = r"\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}"
DICTIONARY_SCRIPT_PATTERN = regex.compile(f"[{DICTIONARY_SCRIPTS}]")
UNSPACED_SCRIPT_PATTERN = regex.compile(rf"[\p{{Han}}{DICTIONARY_SCRIPTS}]")
ALPHABETIC_WORD_PATTERN = regex.compile(r"\p{L}[\p{L}\p{M}\p{Join_Control}]*")
MIN_SENTENCE_WORDS = 4  # an identifier may hold a name, which has up to three Han characters


def split_words(text: str) -> list[str]:
    """Return the words of `text` in order, each exactly as it is spelled there."""
    if text.isascii():
        return ASCII_WORD_PATTERN.findall(text)
    runs = WORD_PATTERN.findall(text)
    if not DICTIONARY_SCRIPT_PATTERN.search(text):
        return runs
    words: list[str] = []
    for run in runs:
        if DICTIONARY_SCRIPT_PATTERN.search(run):
            words.extend(WordBreaker(run, "und"))
        else:
            words.append(run)
    return words


def split_normalized_words(text: str) -> list[str]:
    """Return the words of `text` in lower case and Unicode form NFC, for comparison."""
    return split_words(unicodedata.normalize("NFC", text.lower()))


def find_word_spans(text: str) -> list[tuple[int, int]]:
    """Return the (start, stop) character offsets of each word of `text`."""
    spans = []
    stop = 0
    for word in split_words(text):
        start = text.index(word, stop)
        stop = start + len(word)
        spans.append((start, stop))
    return spans


def is_unspaced(word: str) -> bool:
    """Return whether `word` is in a script that is written without spaces."""
    return UNSPACED_SCRIPT_PATTERN.match(word) is not None


def join_words(words: Iterable[str]) -> str:
    """Return `words` as a phrase, with spaces only where their script uses them."""
    phrase = ""
    for word in words:
        if phrase and not is_unspaced(word):
            phrase += " "
        phrase += word
    return phrase


def is_alphabetic(word: str) -> bool:
    """Return whether `word` consists of letters and their combining marks."""
    return ALPHABETIC_WORD_PATTERN.fullmatch(word) is not None


def is_natural_language(values: Iterable[str]) -> bool:
    """Return whether `values` are texts, as opposed to identifiers such as "doc-12" or "评论12".

    Texts contain whitespace, or vary in their non-ASCII words. Identifiers vary in their digits.
    """
    word_sequences = set()
    for value in values:
        if len(value.split(maxsplit=1)) > 1:
            return True
        if value.isascii():
            continue
        words = [word for word in split_words(value) if is_alphabetic(word) and not word.isascii()]
        if len(words) >= MIN_SENTENCE_WORDS:
            word_sequences.add(tuple(words))
        if len(word_sequences) > 1:
            return True
    return False
