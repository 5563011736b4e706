"""Forward selection of features that predict the outcome too strongly to be penalized."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from causalab_concepts.effects.algebra import compute_gram_matrix, multiply_matrices
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.riesz.batch import Batch
from causalab_concepts.effects.riesz.feature_block import FeatureBlock
from causalab_concepts.effects.riesz.feature_space import FeatureSpace
from causalab_concepts.effects.riesz.features import (
    build_spline_basis,
    name_spline_terms,
    standardize_columns,
)
from causalab_concepts.effects.riesz.ridge import TrainingRidge


class FeatureName(NamedTuple):
    kind: Literal["word", "product", "step", "spline"]
    name: str


@dataclass(frozen=True)
class NamedFeatures:
    """A block of features, with a name for each."""

    block: FeatureBlock
    names: list[FeatureName]

    def select_columns(self, columns: np.ndarray) -> NamedFeatures:
        names = [self.names[column] for column in columns]
        return NamedFeatures(self.block.select_columns(columns), names)


def select_forward(
    gram: np.ndarray, first_candidate: int, degrees_of_freedom: int, min_t: float, max_count: int
) -> np.ndarray:
    """Return the indices in `gram` of the candidates that forward selection adds, in that order.

    Args:
        gram: The Gram matrix of the outcome, the features in the model, and then the candidates.
        first_candidate: The index of the first candidate.
        degrees_of_freedom: Those of the rows, before any column is subtracted.
        min_t: The t statistic that a candidate must exceed.
        max_count: The most candidates to add.
    """
    in_model = slice(1, first_candidate)
    coefficients = np.linalg.solve(gram[in_model, in_model], gram[in_model])
    partial_gram = gram - multiply_matrices(gram[:, in_model], coefficients)
    min_sums_of_squares = (
        CONSTANTS.relative_collinearity_tolerance * np.diag(gram)[first_candidate:]
        + CONSTANTS.absolute_collinearity_tolerance
    )
    selected: list[int] = []
    while len(selected) < max_count:
        sums_of_squares = np.diag(partial_gram)[first_candidate:]
        denominators = np.maximum(sums_of_squares, CONSTANTS.absolute_collinearity_tolerance)
        gains = partial_gram[0, first_candidate:] ** 2 / denominators
        gains = np.where(sums_of_squares > min_sums_of_squares, gains, 0)
        residual_df = degrees_of_freedom - first_candidate - len(selected)
        residual_sum_of_squares = partial_gram[0, 0] - gains.max()
        if gains.max() * residual_df <= min_t**2 * residual_sum_of_squares:
            break
        best = first_candidate + int(gains.argmax())
        pivot_row = partial_gram[best]
        partial_gram = partial_gram - np.outer(pivot_row, pivot_row / pivot_row[best])
        selected.append(best)
    return np.array(selected, int)


def _name_products(
    parent_names: list[str], first_parents: np.ndarray, second_parents: np.ndarray
) -> list[FeatureName]:
    return [
        FeatureName("product", f"{parent_names[first]} × {parent_names[second]}")
        for first, second in zip(first_parents, second_parents, strict=True)
    ]


class FeatureSelector:
    """Selects single words, then nonlinear terms of words, length and covariates, in one batch."""

    def __init__(self, batch: Batch, space: FeatureSpace) -> None:
        self.batch = batch
        self.space = space
        self.screened_count = CONSTANTS.screened_count
        word_features = space.penalized[:, space.word_columns]
        # With many rows no word is shrunk much, and a marginal score ranks the candidates well.
        large_sample_rows = CONSTANTS.large_sample_rows_per_feature * space.penalized.shape[1]
        if batch.effective_row_count > large_sample_rows:
            self.screened_count = CONSTANTS.large_sample_screened_count
            word_features = word_features[:, : CONSTANTS.common_word_count]
        self.stacked_words = standardize_columns(word_features, len(batch))
        vocabulary = space.vocabulary[: word_features.shape[1]]
        self.words = NamedFeatures(
            batch.build_feature_block(self.stacked_words),
            [FeatureName("word", word) for word in vocabulary],
        )
        self.quoted_words = [repr(word) for word in vocabulary]

    def select_features(self, ridge: TrainingRidge, outcome: np.ndarray) -> NamedFeatures:
        """Add features to `ridge` and return them. Only its training rows' outcomes are read."""
        budget = self.batch.effective_row_count // CONSTANTS.rows_per_selected_feature
        budget = min(CONSTANTS.max_selected_count, budget)
        min_interaction_budget = budget // CONSTANTS.interaction_budget_divisor
        initial_feature_count = ridge.column_count - 1

        word_indices = self._select_words(ridge, budget)
        selections = [self.words.select_columns(word_indices)]

        training_outcome = outcome * self.batch.sqrt_weights * ridge.is_training
        word_slopes = ridge.compute_unpenalized_coefficients()[initial_feature_count:]
        candidates = self._build_nonlinear_candidates(training_outcome, word_indices, word_slopes)
        max_count = max(budget - len(word_indices), min_interaction_budget)
        selections.append(self._select_interactions(ridge, candidates, max_count))

        if self.stacked_words.shape[1] > 1:
            residuals = ridge.get_residuals() * ridge.is_training * self.batch.sqrt_weights
            candidates = self._build_word_products(residuals)
            selections.append(self._select_interactions(ridge, candidates, min_interaction_budget))

        names = []
        for selection in selections:
            names.extend(selection.names)
        block = FeatureBlock.concatenate([selection.block for selection in selections])
        return NamedFeatures(block, names)

    def _select_words(self, ridge: TrainingRidge, max_count: int) -> np.ndarray:
        """Add words to `ridge`, and return their indices in the vocabulary."""
        word_indices = np.zeros(0, int)
        for _ in range(CONSTANTS.word_pass_count):
            added = self._add_best_candidates(
                ridge, self.words.block, CONSTANTS.min_word_t, max_count - len(word_indices)
            )
            word_indices = np.r_[word_indices, added]
            if len(word_indices) == 0:
                break
        return word_indices

    def _select_interactions(
        self, ridge: TrainingRidge, candidates: NamedFeatures, max_count: int
    ) -> NamedFeatures:
        indices = self._add_best_candidates(
            ridge, candidates.block, CONSTANTS.min_interaction_t, max_count
        )
        return candidates.select_columns(indices)

    def _add_best_candidates(
        self, ridge: TrainingRidge, candidates: FeatureBlock, min_t: float, max_count: int
    ) -> np.ndarray:
        """Screen the `candidates`, add the selected ones to `ridge`, and return their indices."""
        if candidates.values.size == 0 or max_count < 1:
            return np.zeros(0, int)
        training_residuals = ridge.get_residuals() * ridge.is_training
        scores = multiply_matrices(candidates.values.T, training_residuals)[:, 0]
        screened = np.argsort(-np.abs(scores))[: self.screened_count]
        first_candidate = ridge.column_count
        ridge.add_candidates(candidates.values[:, screened])
        degrees_of_freedom = int(self.batch.effective_row_count * ridge.is_training.mean())
        selected = select_forward(
            ridge.compute_partial_gram(), first_candidate, degrees_of_freedom, min_t, max_count
        )
        ridge.keep_columns(np.r_[:first_candidate, selected])
        return screened[selected - first_candidate]

    def _screen_covariates(self, outcome: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Return the covariates whose value or square best predicts `outcome`, and their names."""
        covariates = self.space.covariates
        names = self.space.covariate_names
        if covariates.shape[1] <= CONSTANTS.max_parent_covariates:
            return covariates, names
        observed = covariates[: len(self.batch)]
        terms = np.hstack([observed, standardize_columns(observed**2)])
        scores = np.abs(multiply_matrices(terms.T, outcome)).reshape(2, -1).max(axis=0)
        strongest = np.argsort(-scores)[: CONSTANTS.max_parent_covariates]
        return covariates[:, strongest], [names[index] for index in strongest]

    def _build_length_steps(self) -> tuple[np.ndarray, list[str]]:
        """Return standardised indicators of a length above each quartile, and their names."""
        row_count = len(self.batch)
        length = self.space.log_character_count
        if length.size == 0:
            return standardize_columns(length, row_count), []
        quantiles = CONSTANTS.length_step_quantiles
        is_longer = length > np.quantile(length[:row_count], quantiles)
        names = [f"length above its {quantile} quantile" for quantile in quantiles]
        return standardize_columns(is_longer, row_count), names

    def _build_nonlinear_candidates(
        self, outcome: np.ndarray, word_indices: np.ndarray, word_slopes: np.ndarray
    ) -> NamedFeatures:
        """Return steps in length, pairwise products, and a spline of the selected words' score."""
        row_count = len(self.batch)
        covariates, covariate_names = self._screen_covariates(outcome)
        length = self.space.log_character_count
        length_names = ["log length"] if length.size else []
        steps, step_names = self._build_length_steps()
        parent_words = word_indices[: CONSTANTS.max_parent_words]
        word_names = [self.quoted_words[index] for index in parent_words]
        parents = np.hstack([covariates, length, steps, self.stacked_words[:, parent_words]])
        parent_names = [*covariate_names, *length_names, *step_names, *word_names]

        first_parents, second_parents = np.triu_indices(parents.shape[1])
        columns = [steps, parents[:, first_parents] * parents[:, second_parents]]
        names = [FeatureName("step", name) for name in step_names]
        names += _name_products(parent_names, first_parents, second_parents)
        if len(word_indices) > 1:
            word_score = multiply_matrices(self.stacked_words[:, word_indices], word_slopes)[:, 0]
            columns.append(build_spline_basis(word_score, row_count))
            names += [FeatureName("spline", name) for name in name_spline_terms("the word score")]
        candidates = standardize_columns(np.hstack(columns), row_count)
        return NamedFeatures(self.batch.build_feature_block(candidates), names)

    def _build_word_products(self, residuals: np.ndarray) -> NamedFeatures:
        """Return the products of two common words that best predict the (n, 1) `residuals`."""
        row_count = len(self.batch)
        words = self.stacked_words[:, : CONSTANTS.common_word_count]
        observed = words[:row_count]
        cross_products = multiply_matrices(observed.T, observed * residuals)
        sums_of_squares = compute_gram_matrix(observed**2)
        scores = cross_products**2 / (sums_of_squares + CONSTANTS.word_product_score_offset)
        first_words, second_words = np.triu_indices(len(scores), 1)
        best = np.argsort(-scores[first_words, second_words])[: self.screened_count]
        first_words = first_words[best]
        second_words = second_words[best]
        candidates = standardize_columns(words[:, first_words] * words[:, second_words], row_count)
        names = _name_products(self.quoted_words, first_words, second_words)
        return NamedFeatures(self.batch.build_feature_block(candidates), names)
