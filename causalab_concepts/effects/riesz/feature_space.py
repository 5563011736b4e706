"""All the features of one batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.riesz.batch import Batch
from causalab_concepts.effects.riesz.features import (
    build_nystroem_features,
    compute_principal_scores,
    find_continuous_columns,
    normalize_total_variance,
    standardize_columns,
)
from causalab_concepts.effects.riesz.text_features import TextFeatures, build_text_features


@dataclass(frozen=True)
class FeatureSpace:
    """Each array has the n + 2m rows that `Batch.build_feature_block` takes, and may be empty.

    Attributes:
        penalized: The activations, then the words, then the kernel features, in float32.
        activation_columns, word_columns: Slices of `penalized`.
        vocabulary: The word or bigram in each of the `word_columns`.
        log_lengths: The standardised log length in characters, then in n-grams.
        principal_scores: The activations' leading principal scores, each with variance 1.
        covariates: They are 0, their mean, for both texts of a pair, since no edit changes them.
        covariate_names: One for each column of `covariates`.
    """

    penalized: np.ndarray
    activation_columns: slice
    word_columns: slice
    vocabulary: list[str]
    log_lengths: np.ndarray
    principal_scores: np.ndarray
    covariates: np.ndarray
    covariate_names: list[str]

    @property
    def log_character_count(self) -> np.ndarray:
        """The first column of `log_lengths`, as a matrix that has no column without texts."""
        return self.log_lengths[:, :1]


def build_feature_space(
    batch: Batch,
    activations: np.ndarray,
    texts: Sequence[str] | None = None,
    covariate_names: Sequence[str] = (),
) -> FeatureSpace:
    """Return the features of (n + 2m, d) `activations` and of their `texts`.

    `covariate_names` name the design's first covariates. Any others are numbered.
    """
    row_count = len(batch)
    linear = standardize_columns(activations, row_count, CONSTANTS.min_relative_activation_sd)
    linear = normalize_total_variance(linear, row_count)
    axis_count = row_count // CONSTANTS.rows_per_principal_axis
    axis_count = int(np.clip(axis_count, CONSTANTS.kernel_axis_count, CONSTANTS.max_principal_axes))
    scores = compute_principal_scores(linear, row_count, axis_count)
    kernel_variances = scores[:row_count, : CONSTANTS.kernel_axis_count].var(axis=0)

    if texts is None:
        text_features = TextFeatures.without_columns(len(activations))
    else:
        text_features = build_text_features(texts, row_count)
    covariates = np.pad(batch.covariates, ((0, len(activations) - row_count), (0, 0)))

    penalized_blocks = [
        linear,
        normalize_total_variance(text_features.word_indicators, row_count),
        build_nystroem_features(scores, batch.text_codes, float(kernel_variances.sum())),
    ]
    if find_continuous_columns(batch.covariates).sum() > 1:
        covariate_scores = compute_principal_scores(
            covariates, row_count, CONSTANTS.kernel_axis_count
        )
        penalized_blocks.append(build_nystroem_features(covariate_scores, np.arange(row_count)))

    width = linear.shape[1]
    pursuit_axis_count = batch.effective_row_count // CONSTANTS.rows_per_principal_axis
    unnamed_columns = range(len(covariate_names), covariates.shape[1])
    return FeatureSpace(
        penalized=np.hstack(penalized_blocks, dtype=np.float32),
        activation_columns=slice(width),
        word_columns=slice(width, width + len(text_features.vocabulary)),
        vocabulary=text_features.vocabulary,
        log_lengths=text_features.log_lengths,
        principal_scores=standardize_columns(scores[:, :pursuit_axis_count], row_count),
        covariates=covariates,
        covariate_names=[*covariate_names, *(f"control {index}" for index in unnamed_columns)],
    )
