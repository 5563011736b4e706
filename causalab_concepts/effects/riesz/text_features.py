"""Bag-of-words and length features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from causalab_concepts.core.segmentation import join_words, split_normalized_words
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.riesz.features import standardize_columns


@dataclass(frozen=True)
class TextFeatures:
    """The features of N texts.

    Attributes:
        word_indicators: (N, v) 1 where a text contains a word or bigram, highest variance first.
        vocabulary: The v words and bigrams.
        log_lengths: (N, 2) the log length in characters, then in n-grams, standardised.
    """

    word_indicators: np.ndarray
    vocabulary: list[str]
    log_lengths: np.ndarray

    @classmethod
    def without_columns(cls, row_count: int) -> TextFeatures:
        """Return the features of rows whose texts are unknown."""
        no_columns = np.empty((row_count, 0))
        return cls(no_columns, [], no_columns)


def _look_up_ngrams(column_by_ngram: Mapping[str, int], columns: np.ndarray) -> list[str]:
    """Return the n-gram of each of `columns`, without sorting the whole vocabulary."""
    ngram_by_column = dict.fromkeys(columns.tolist(), "")
    for ngram, column in column_by_ngram.items():
        if column in ngram_by_column:
            ngram_by_column[column] = join_words(ngram.split(" "))
    return list(ngram_by_column.values())


def build_text_features(texts: Sequence[str], fit_row_count: int) -> TextFeatures:
    """Return the features of `texts`, with a vocabulary from the first `fit_row_count` of them."""
    from sklearn.feature_extraction.text import CountVectorizer  # slow to import

    vectorizer = CountVectorizer(
        tokenizer=split_normalized_words,
        token_pattern=None,
        lowercase=False,
        ngram_range=(1, CONSTANTS.max_ngram_length),
        dtype=np.float32,
    )
    ngram_counts = vectorizer.fit_transform(texts)
    indicators = ngram_counts.sign()
    document_counts = np.ravel(indicators[:fit_row_count].sum(axis=0))
    minority_counts = np.minimum(document_counts, fit_row_count - document_counts)
    columns = np.argsort(-minority_counts, kind="stable")[: CONSTANTS.max_vocabulary_size]
    columns = columns[minority_counts[columns] >= CONSTANTS.min_texts_per_word]

    character_counts = [len(text) for text in texts]
    log_lengths = np.log1p(np.column_stack([character_counts, np.ravel(ngram_counts.sum(axis=1))]))
    observed_lengths = log_lengths[:fit_row_count]
    log_lengths = np.clip(log_lengths, observed_lengths.min(axis=0), observed_lengths.max(axis=0))
    return TextFeatures(
        word_indicators=indicators[:, columns].toarray(),
        vocabulary=_look_up_ngrams(vectorizer.vocabulary_, columns),
        log_lengths=standardize_columns(log_lengths, fit_row_count),
    )
