"""Whether a model's vocabulary covers the words of some texts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from causalab_concepts.core.segmentation import is_alphabetic, is_unspaced, split_words
from causalab_concepts.core.text_diff import WordDiff

MAX_SAMPLED_CHARACTERS = 200_000
MAX_UNKNOWN_WORD_FRACTION = 0.2
MAX_UNKNOWN_EDIT_FRACTION = 0.25
# English has about 0.06, its densest jargon 0.55, and Spanish 0.8.
MAX_FRAGMENTED_WORD_FRACTION = 0.65
MIN_WORDS_FOR_LANGUAGE_CHECK = 40
MIN_INDICATIVE_WORD_LENGTH = 4
MAX_QUOTED_WORD_LENGTH = 20
MULTILINGUAL_MODEL_ADVICE = (
    "Use a model whose vocabulary covers them, such as "
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
)


def sample_words(texts: Sequence[str]) -> list[str]:
    """Return the words of evenly spaced texts, of about MAX_SAMPLED_CHARACTERS in total."""
    character_count = sum(map(len, texts))
    stride = character_count // MAX_SAMPLED_CHARACTERS + 1
    sampled_texts = [text[:MAX_SAMPLED_CHARACTERS] for text in texts[::stride]]
    return split_words(" ".join(sampled_texts))


def _is_language_indicator(word: str) -> bool:
    if not is_alphabetic(word) or word[0].isupper():
        return False
    return len(word) >= MIN_INDICATIVE_WORD_LENGTH or is_unspaced(word)


def select_language_indicators(words: Iterable[str]) -> list[str]:
    """Return the words that are long enough to indicate a language, and are not proper names."""
    return [word for word in words if _is_language_indicator(word)]


@dataclass(frozen=True)
class Lexicon:
    """The words, among those that a tokenizer was given, that are outside its vocabulary.

    Attributes:
        unknown_words: Those that become the unknown token.
        fragmented_words: Those that are split into subwords. It is empty unless the model is
            English-only, since other models represent subwords well.
    """

    unknown_words: frozenset[str]
    fragmented_words: frozenset[str]

    def diagnose_text_coverage(self, texts: Sequence[str]) -> str | None:
        """Return why the vocabulary does not cover `texts`, or None if it does."""
        words = sample_words(texts)
        unknown_words = [word for word in words if word in self.unknown_words]
        if len(unknown_words) > MAX_UNKNOWN_WORD_FRACTION * len(words):
            example = unknown_words[0][:MAX_QUOTED_WORD_LENGTH]
            return (
                f"The model cannot read the texts: {len(unknown_words) / len(words):.0%} of their "
                f"words, such as “{example}”, become its unknown token."
            )
        indicators = select_language_indicators(words)
        if len(indicators) < MIN_WORDS_FOR_LANGUAGE_CHECK:
            return None
        fragmented_count = sum(word in self.fragmented_words for word in indicators)
        if fragmented_count <= MAX_FRAGMENTED_WORD_FRACTION * len(indicators):
            return None
        return (
            "The model cannot read the texts: it is English-only, and they seem to be in another "
            f"language ({fragmented_count / len(indicators):.0%} of their words are not in its "
            "vocabulary)."
        )

    def diagnose_edit_coverage(self, word_diffs: Sequence[WordDiff]) -> str | None:
        """Return why the vocabulary does not cover the edited words, or None if it does."""
        lowercase_unknown_words = {word.lower() for word in self.unknown_words}
        unknown_words_by_edit = []
        for removed, added in word_diffs:
            unknown_words = lowercase_unknown_words.intersection(removed + added)
            if unknown_words:
                unknown_words_by_edit.append(unknown_words)
        affected_count = len(unknown_words_by_edit)
        if affected_count <= MAX_UNKNOWN_EDIT_FRACTION * len(word_diffs):
            return None
        example = min(unknown_words_by_edit[0])[:MAX_QUOTED_WORD_LENGTH]
        return (
            f"The model cannot read the edits: {affected_count / len(word_diffs):.0%} of them "
            f"change a word, such as “{example}”, that becomes its unknown token."
        )
