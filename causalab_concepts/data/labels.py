"""Human labels of the side of a concept that each observed text is on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalab_concepts.data.parsing.missing_values import DEFAULT_MISSING_LABELS, get_missing_labels
from causalab_concepts.data.parsing.text_cells import read_labels
from causalab_concepts.data.tables import Table
from causalab_concepts.errors import InputError

POSITIVE_SIDE = 1.0
NEGATIVE_SIDE = 0.0
NEUTRAL_SIDE = 0.5
SIDE_BY_LABEL = (
    dict.fromkeys(["positive", "1", "+1", "yes", "true"], POSITIVE_SIDE)
    | dict.fromkeys(["negative", "0", "-1", "no", "false"], NEGATIVE_SIDE)
    | dict.fromkeys(["neutral", "neither", "unknown", "mixed", "no majority", "0.5"], NEUTRAL_SIDE)
)


@dataclass(frozen=True)
class Labels:
    """The labels of a sample of the observations.

    Attributes:
        sides: By concept, (n,) 1 for positive, 0 for negative, 0.5 for neither, NaN if unlabelled.
        probability: (n,) each labelled row's sampling probability; None if all are equal.
    """

    sides: Mapping[str, np.ndarray] = field(default_factory=dict)
    probability: np.ndarray | None = None

    @classmethod
    def from_arrays(
        cls,
        sides_by_concept: Mapping[str, ArrayLike] | pd.DataFrame,
        probability: ArrayLike | None,
        row_count: int,
    ) -> Labels:
        """Return validated labels. Each array must have shape (`row_count`,)."""
        sides = {str(name): np.asarray(sides_by_concept[name], float) for name in sides_by_concept}
        for concept, concept_sides in sides.items():
            _validate_sides(concept, concept_sides, row_count)
        if probability is None:
            return cls(sides)
        probability = np.asarray(probability, float)
        _validate_sampling_probability(probability, sides, row_count)
        return cls(sides, probability)

    def reject_explicit_scales(self, concepts_with_scale: Collection[str]) -> None:
        """Raise `InputError` if a labelled concept also has a `scale` setting."""
        for concept in self.sides:
            if concept in concepts_with_scale:
                raise InputError(
                    f"The labels of {concept} settle its `scale`. Remove that setting."
                )

    def take_rows(self, indices: np.ndarray) -> Labels:
        sides = {concept: values[indices] for concept, values in self.sides.items()}
        probability = None if self.probability is None else self.probability[indices]
        return Labels(sides, probability)

    def get_fit_arguments(self, concepts: Collection[str]) -> dict[str, Any]:
        """Return the keyword arguments of `estimate_effect` for these concepts' labels, if any."""
        sides = {concept: values for concept, values in self.sides.items() if concept in concepts}
        if not sides:
            return {}
        return {"labels": sides, "label_probability": self.probability}

    def compute_sampling_weights(self, concept: str) -> np.ndarray:
        """Return (n,) inverse-probability weights with mean 1, which are 0 at unlabelled rows."""
        is_labelled = ~np.isnan(self.sides[concept])
        probability = 1 if self.probability is None else self.probability
        weights = is_labelled / np.where(is_labelled, probability, 1)
        return weights / (weights.mean() or 1)


def _validate_sides(concept: str, sides: np.ndarray, row_count: int) -> None:
    remedy = f"Give each of the {row_count} rows a label of 1, 0, 0.5 or NaN."
    if sides.shape != (row_count,):
        raise InputError(f"`labels` of {concept!r} has shape {sides.shape}. {remedy}")
    is_valid = np.isin(sides, (NEGATIVE_SIDE, NEUTRAL_SIDE, POSITIVE_SIDE)) | np.isnan(sides)
    if not is_valid.all():
        raise InputError(f"`labels` of {concept!r} has the value {sides[~is_valid][0]:g}. {remedy}")


def _validate_sampling_probability(
    probability: np.ndarray, sides: Mapping[str, np.ndarray], row_count: int
) -> None:
    if not sides:
        raise InputError("`label_probability` needs labels, and `labels` is empty.")
    if probability.shape != (row_count,):
        raise InputError(
            f"`label_probability` needs a value for all {row_count} rows, got shape "
            f"{probability.shape}."
        )
    is_labelled = ~np.isnan(np.stack(list(sides.values()))).all(axis=0)
    is_in_range = (probability > 0) & (probability <= 1)
    invalid_values = probability[is_labelled & ~is_in_range]
    if invalid_values.size:
        raise InputError(
            f"A labelled row has the sampling probability {invalid_values[0]:g}. "
            "`label_probability` must be above 0 and at most 1."
        )


def read_concept_sides(table: Table, column: str) -> pd.Series:
    """Return a column of labels as 1, 0 or 0.5 by row number, with NaN where there is none."""
    labels = read_labels(table, column).str.removesuffix(".0")
    missing_labels = get_missing_labels(table, column)
    side_by_label = dict(SIDE_BY_LABEL)
    if "-1" in set(labels) - missing_labels:  # on a scale from -1 to 1, 0 is the middle
        side_by_label["0"] = NEUTRAL_SIDE
    side_by_label |= dict.fromkeys([*DEFAULT_MISSING_LABELS, *missing_labels], np.nan)
    is_recognized = labels.isin(side_by_label)
    if not is_recognized.all():
        row = is_recognized.idxmin()
        raise InputError(
            f"{table.describe_column(column)} has {labels[row]!r} in row {row}. Label a text "
            "positive, negative or neutral, or leave it empty."
        )
    return labels.map(side_by_label).astype(float)
