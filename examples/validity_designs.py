"""Real texts with a planted truth, for examples/validity.py.

Some of a corpus's pairs go to Stage 1. Each other pair gives one observation: its positive text
(T = 1) with probability σ(c + b), else its negative one. Then Y = τT + 0.5c + 0.5ε. The confounder
c is standardised, and can be read off either text of a pair, exactly or nearly.
"""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

MAX_PAIR_COUNT = 1200
STABLE_WORD_COUNT = 60
TOPIC_COUNT = 8
TOWN_COUNT = 60
CORPUS_DIRECTORIES = {"yelp": "yelp_rewrites", "gender": "geneval_gender"}


@dataclass(frozen=True)
class Confounder:
    """The unstandardised c of each pair (NaN where undefined), and any observed covariates."""

    values: np.ndarray
    covariates: pd.DataFrame | None = None


@dataclass(frozen=True)
class Assignment:
    """The pairs for Stage 1; and the others, with their T, their Y at τ = 0, and covariates."""

    training_indices: np.ndarray
    observation_indices: np.ndarray
    treated: np.ndarray
    null_outcome: np.ndarray
    covariates: pd.DataFrame | None


def read_corpus(data_directory, name):
    """Return the distinct pairs of "imdb", "yelp", "gender" or the CEBaB aspect `name`."""
    if name == "imdb":
        table = pd.read_csv(data_directory / "imdb_cad" / "train_paired.tsv", sep="\t")
        table = table[table.groupby("batch_id")["Text"].transform("size") == 2]
        table = table.pivot(index="batch_id", columns="Sentiment", values="Text")
        table = table.rename(columns=str.lower)
    elif name in CORPUS_DIRECTORIES:
        table = pd.read_csv(data_directory / CORPUS_DIRECTORIES[name] / "pairs.csv")
    else:
        table = pd.read_csv(data_directory / "cebab" / f"pairs_{name}.csv")
    table = table[table["negative"].str.strip() != table["positive"].str.strip()]
    return table.drop_duplicates("negative").drop_duplicates("positive")[:MAX_PAIR_COUNT]


def standardize_values(values):
    return (values - np.nanmean(values)) / np.nanstd(values)


def extract_word_sets(texts):
    return [set(re.findall(r"[a-z]+", text.lower())) for text in texts]


def select_stable_words(negative_word_sets, positive_word_sets):
    """Return the 60 of the 120 most frequent words that edits change least, by frequency."""
    unchanged_counts = Counter()
    changed_counts = Counter()
    for negative, positive in zip(negative_word_sets, positive_word_sets, strict=True):
        unchanged_counts.update(sorted(negative & positive))  # sorted, to break ties reproducibly
        changed_counts.update(negative ^ positive)
    frequent_words = [word for word, _ in unchanged_counts.most_common(2 * STABLE_WORD_COUNT)]
    by_stability = sorted(
        frequent_words, key=lambda word: changed_counts[word] / unchanged_counts[word]
    )
    return sorted(by_stability[:STABLE_WORD_COUNT], key=frequent_words.index)


def build_indicator_matrix(word_sets, vocabulary):
    """Return whether each text contains each word of `vocabulary`, as (texts, words) booleans."""
    rows = []
    for word_set in word_sets:
        rows.append([word in word_set for word in vocabulary])
    return np.array(rows)


class PlantedDesigns:
    """Draws confounders and treatment assignments for one corpus of pairs."""

    def __init__(self, pairs, activations):
        """`activations` (2, pairs, d) are those of both sides, at any one layer."""
        self.negative_texts = pairs["negative"].tolist()
        self.positive_texts = pairs["positive"].tolist()
        self.activations = activations

    @cached_property
    def word_indicators(self):
        """The (2, pairs, 60) indicators of the stable words in each side's texts."""
        negative = extract_word_sets(self.negative_texts)
        positive = extract_word_sets(self.positive_texts)
        vocabulary = select_stable_words(negative, positive)
        return np.array([build_indicator_matrix(side, vocabulary) for side in (negative, positive)])

    @cached_property
    def principal_components(self):
        """The (pairs, 20) principal component scores of the pairs' mean activations."""
        return PCA(20, random_state=0).fit_transform(self.activations.mean(axis=0))

    @cached_property
    def topic_indices(self):
        """The k-means cluster of each pair."""
        return KMeans(TOPIC_COUNT, n_init=1, random_state=0).fit_predict(self.principal_components)

    @cached_property
    def log_lengths(self):
        """The logarithm of each pair's total length in characters."""
        pairs = zip(self.negative_texts, self.positive_texts, strict=True)
        return np.log([len(negative) + len(positive) for negative, positive in pairs])

    def sample_word_indicators(self, rng, word_count, candidate_count):
        """Return (pairs, `word_count`) indicators, which are NaN where the edit changes the word.

        The words are drawn from the `candidate_count` most frequent stable words.
        """
        word_indices = rng.choice(candidate_count, word_count, replace=False)
        negative, positive = self.word_indicators[:, :, word_indices]
        return np.where(negative == positive, negative, np.nan)

    def draw_word_sum_confounder(self, rng):
        """Return the sum of 20 word indicators with random signs."""
        indicators = self.sample_word_indicators(rng, 20, STABLE_WORD_COUNT)
        return Confounder(indicators @ rng.choice([-1, 1], 20))

    def draw_word_sign_confounder(self, rng):
        word_sum = self.draw_word_sum_confounder(rng).values
        return Confounder(np.sign(word_sum - np.nanmean(word_sum)))

    def draw_word_square_confounder(self, rng):
        word_sum = self.draw_word_sum_confounder(rng).values
        return Confounder(standardize_values(word_sum) ** 2)

    def draw_word_product_confounder(self, rng):
        """Return 1 for texts with a word of each of two sets, or with none of either."""
        indicators = self.sample_word_indicators(rng, 6, 20)
        has_first_set = indicators[:, :3].max(axis=1)
        has_second_set = indicators[:, 3:].max(axis=1)
        return Confounder(1 - np.abs(has_first_set - has_second_set))

    def draw_activation_square_confounder(self, rng):
        """Return the square of one of the first five principal components."""
        component = self.principal_components[:, rng.integers(5)]
        return Confounder(standardize_values(component) ** 2)

    def draw_nonlinear_confounder(self, rng):
        """Return high values for extreme lengths, and for short texts with either of two words."""
        length = standardize_values(self.log_lengths)
        has_word = self.sample_word_indicators(rng, 2, 10).max(axis=1)
        interaction = has_word * (length < 0)
        return Confounder(standardize_values(np.abs(length)) + standardize_values(interaction))

    def draw_topic_confounder(self, rng):
        """Return a random level for each cluster of activations, which no single word marks."""
        return Confounder(rng.normal(size=TOPIC_COUNT)[self.topic_indices])

    def draw_covariate_confounder(self, rng):
        """Return a function of two observed covariates that are independent of the text."""
        pair_count = len(self.negative_texts)
        age = rng.normal(size=pair_count)
        town = rng.zipf(1.4, pair_count) % TOWN_COUNT
        values = age**2 / 2 + rng.normal(size=TOWN_COUNT)[town]
        return Confounder(values, pd.DataFrame({"age": age, "town": town}).astype({"town": str}))

    def draw_confounder(self, name, rng):
        """Return the `Confounder` that a cell calls `name`."""
        draw_functions = {
            "words": self.draw_word_sum_confounder,
            "word_sign": self.draw_word_sign_confounder,
            "word_square": self.draw_word_square_confounder,
            "word_product": self.draw_word_product_confounder,
            "state_square": self.draw_activation_square_confounder,
            "length": lambda _rng: Confounder(self.log_lengths),
            "nonlinear": self.draw_nonlinear_confounder,
            "topic": self.draw_topic_confounder,
            "covariate": self.draw_covariate_confounder,
        }
        return draw_functions[name](rng)

    def draw_assignment(self, confounder_name, training_pair_count, is_rare, seed):
        rng = np.random.default_rng(seed)
        confounder = self.draw_confounder(confounder_name, rng)
        shuffled_indices = rng.permutation(len(confounder.values))
        training_indices, candidate_indices = np.split(shuffled_indices, [training_pair_count])
        observation_indices = candidate_indices[~np.isnan(confounder.values[candidate_indices])]
        row_count = len(observation_indices)
        standardized = standardize_values(confounder.values[observation_indices])
        intercept = -1.5 if is_rare else 0.0
        propensity = 1 / (1 + np.exp(-(standardized + intercept)))
        treated = (rng.random(row_count) < propensity).astype(int)
        null_outcome = 0.5 * standardized + 0.5 * rng.normal(size=row_count)
        covariates = confounder.covariates
        if covariates is not None:
            covariates = covariates.iloc[observation_indices]
        return Assignment(training_indices, observation_indices, treated, null_outcome, covariates)
