"""A sample of texts to label, drawn with known probabilities that favour informative texts."""

import numpy as np
import pandas as pd

from causalab_concepts.core.grouping import sum_by_group
from causalab_concepts.data.label_sheet import (
    PROBABILITY_COLUMN,
    TEXT_COLUMN,
    TEXT_ID_COLUMN,
    compute_text_id,
)
from causalab_concepts.effects.design.design import MIN_ROWS, Design
from causalab_concepts.effects.edit_effect.concept_fit import ConceptFit
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError

UNIFORM_FRACTION = 0.5  # of the draws, in case the probe's uncertainty is miscalibrated


def _compute_variance_reductions(
    edit_fit: ConceptFit, design: Design, first_rows: np.ndarray
) -> np.ndarray:
    """Return (texts,) how much each text's label would reduce the variance; they sum to 1."""
    probability = np.clip(edit_fit.label_predictors.probability, 0, 1)
    label_variance = probability * (1 - probability) + 1e-6
    attenuation_factor = edit_fit.attenuation_factor.value
    error_sd = design.compute_sd(edit_fit.solution.out_of_fold_residuals)
    # A label enters through the slope on the label's residual, and through the attenuation factor.
    slope_scale = (1 - attenuation_factor) * error_sd / (design.weights @ label_variance)
    slope_influence = slope_scale * design.weights
    attenuation_influence = edit_fit.vertex_effects[0].value * edit_fit.solution.weights[:, 0]
    row_influences = np.column_stack([slope_influence, attenuation_influence])
    text_influences = sum_by_group(design.text_codes, row_influences)
    reductions = (text_influences**2).sum(axis=1) * label_variance[first_rows]
    return reductions / (reductions.sum() or 1)


def _compute_inclusion_probabilities(sizes: np.ndarray, sample_size: int) -> np.ndarray:
    """Return probabilities that sum to `sample_size`, proportional to `sizes` but capped at 1."""
    is_certain = np.zeros(len(sizes), bool)
    while True:
        remaining_draws = sample_size - is_certain.sum()
        remaining_size = sizes[~is_certain].sum() or 1
        probabilities = np.where(is_certain, 1, sizes * remaining_draws / remaining_size)
        exceeds_one = probabilities > 1
        if not exceeds_one.any():
            return probabilities
        is_certain |= exceeds_one


def _draw_systematic_sample(
    probabilities: np.ndarray, sample_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `sample_size` indices in random order, each included with exactly its probability."""
    order = rng.permutation(len(probabilities))
    points = rng.random() + np.arange(sample_size)
    positions = np.searchsorted(probabilities[order].cumsum(), points)
    return rng.permutation(order[np.minimum(positions, len(order) - 1)])


def label_sheet(effect: Effect, rows: int = 200, seed: int = 0) -> pd.DataFrame:
    """Draw `rows` different texts in random order, with an empty column for each concept.

    A text is more likely to be drawn the more its label would reduce the variance: where the probe
    is uncertain, and where the estimate gives it weight. The sheet omits the outcome and the
    probe's prediction. Its index is each text's first position among the effect's rows.

    Args:
        effect: A fit that knows its texts.
        rows: How many to draw, from 30.

    Returns:
        `text_id`, `text_to_label`, a column to fill in for each concept, and
        `sampling_probability`.

    Examples:
        >>> list(cc.label_sheet(effect, 50))
        ['text_id', 'text_to_label', 'concept', 'sampling_probability']
    """
    edit_fits = effect.real_edits().concept_fits
    if effect.texts is None:
        raise InputError("A label sheet needs the texts. Pass `texts` to estimate_effect.")
    _, first_rows = np.unique(effect.design.text_codes, return_index=True)
    if not MIN_ROWS <= rows <= len(first_rows):
        raise InputError(
            f"`rows` must be from {MIN_ROWS} to the number of different texts, "
            f"{len(first_rows):,}, got {rows}."
        )
    variance_reductions = np.zeros(len(first_rows))
    for edit_fit in edit_fits.values():
        variance_reductions += _compute_variance_reductions(edit_fit, effect.design, first_rows)
    optimal_sizes = np.sqrt(variance_reductions)
    sizes = UNIFORM_FRACTION + (1 - UNIFORM_FRACTION) * optimal_sizes / (optimal_sizes.mean() or 1)
    probabilities = _compute_inclusion_probabilities(sizes, rows)
    text_indices = _draw_systematic_sample(probabilities, rows, np.random.default_rng([seed, 11]))
    sampled_rows = first_rows[text_indices]
    texts = effect.texts[sampled_rows]
    columns = {
        TEXT_ID_COLUMN: [compute_text_id(text) for text in texts],
        TEXT_COLUMN: texts,
        **dict.fromkeys(edit_fits, ""),
        PROBABILITY_COLUMN: probabilities[text_indices],
    }
    return pd.DataFrame(columns, index=sampled_rows)
