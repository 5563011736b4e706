"""A concept's distinct values, and their intrinsic coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalab_concepts.core.grouping import sum_by_group
from causalab_concepts.errors import InputError, require_choice

MIN_VALUE_COUNT = 3
MAX_VALUE_COUNT = 2000

# True, False or a period: one for all intrinsic coordinates, or one for each.
Periodicity = bool | float | Sequence[bool | float]


@dataclass(frozen=True)
class ConceptValues:
    """A concept's values in order.

    Attributes:
        names: The labels of the values. On a surface, each is a tuple of two numbers.
        knots: (values, 1 or 2) intrinsic coordinates.
        periods: The period of each coordinate, or 0 for an open one.
        codes: (rows,) the index of each row's value.
    """

    names: list[Any]
    knots: np.ndarray
    periods: list[float]
    codes: np.ndarray

    @classmethod
    def from_labels(
        cls, labels: ArrayLike, order: Sequence[Any] | None, periodic: Periodicity, row_count: int
    ) -> ConceptValues:
        """Return the values of (rows,) or (rows, 2) `labels`. See `fit_manifold`."""
        label_array = np.asarray(labels, object)
        _check_label_array(label_array, row_count)
        is_surface = label_array.ndim == 2
        row_labels = list(map(tuple, label_array)) if is_surface else label_array.tolist()
        names = sorted(set(row_labels)) if order is None else list(order)
        _check_value_names(names, row_labels)
        knots = _build_knots(names, is_surface, has_order=order is not None)
        periods = _resolve_periods(knots, periodic)
        index_by_name = {name: index for index, name in enumerate(names)}
        codes = np.array([index_by_name[label] for label in row_labels])
        return cls(names, knots, periods, codes)

    @property
    def coordinate_count(self) -> int:
        """1 for a curve, and 2 for a surface."""
        return len(self.periods)

    def get_index(self, label: Any) -> int:
        """Return the index of `label` in `names`."""
        if np.ndim(label):
            label = tuple(label)
        require_choice("value", label, self.names)
        return self.names.index(label)

    def get_knot(self, label: Any) -> np.ndarray:
        """Return the intrinsic coordinates of `label`."""
        return self.knots[self.get_index(label)]

    def compute_centroids(self, points: np.ndarray) -> np.ndarray:
        """Return the (values, k) mean of each value's rows of (rows, k) `points`."""
        return sum_by_group(self.codes, points) / np.bincount(self.codes)[:, None]


def _check_label_array(labels: np.ndarray, row_count: int) -> None:
    if labels.shape not in ((row_count,), (row_count, 2)):
        raise InputError(
            f"`labels` needs one value, or two numbers, for each of {row_count} rows, got shape "
            f"{labels.shape}."
        )
    missing_count = pd.isna(labels).sum()
    if missing_count:
        raise InputError(f"`labels` must have no missing values, got {missing_count}.")


def _check_value_names(names: Sequence[Any], row_labels: Sequence[Any]) -> None:
    unused_names = sorted(map(str, set(names) - set(row_labels)))
    if unused_names:
        raise InputError(f"Each value in `order` needs texts, got none for {unused_names}.")
    unlisted_labels = sorted(map(str, set(row_labels) - set(names)))
    if unlisted_labels:
        raise InputError(f"`order` must list every value in `labels`, but lacks {unlisted_labels}.")
    if len(set(names)) < len(names):
        repeated_names = sorted({str(name) for name in names if names.count(name) > 1})
        raise InputError(f"`order` must list each value once, but repeats {repeated_names}.")
    if not MIN_VALUE_COUNT <= len(names) <= MAX_VALUE_COUNT:
        raise InputError(
            f"`labels` must have {MIN_VALUE_COUNT} to {MAX_VALUE_COUNT} distinct values, and there "
            f"are {len(names)}. Use a shift for two, and bin a continuous label."
        )


def _build_knots(names: Sequence[Any], is_surface: bool, has_order: bool) -> np.ndarray:
    """Return (values, 1 or 2) coordinates: numeric labels themselves, or else the values' ranks."""
    non_numeric_names = [
        name for name in names if not np.issubdtype(np.asarray(name).dtype, np.number)
    ]
    if is_surface and non_numeric_names:
        raise InputError(
            f"The `labels` of a surface must be pairs of numbers, got {non_numeric_names[0]}."
        )
    if not is_surface and (has_order or non_numeric_names):
        return np.arange(len(names), dtype=float)[:, None]
    return np.array(names, float).reshape(len(names), -1)


def _resolve_periods(knots: np.ndarray, periodic: Any) -> list[float]:
    """Return the period of each column of `knots`, given a `Periodicity`."""
    settings = periodic if np.ndim(periodic) else [periodic] * knots.shape[1]
    return [
        _resolve_period(coordinates, setting)
        for coordinates, setting in zip(knots.T, settings, strict=True)
    ]


def _resolve_period(coordinates: np.ndarray, periodic: bool | float) -> float:
    """Return 0 for an open coordinate. True closes it one median step after the last value."""
    distinct_coordinates = np.unique(coordinates)
    if len(distinct_coordinates) < 2:
        raise InputError(
            f"Each column of `labels` needs two values or more, but one has only {coordinates[0]}. "
            "Leave it out."
        )
    coordinate_range = np.ptp(distinct_coordinates)
    if isinstance(periodic, bool | np.bool_):
        if not periodic:
            return 0
        return float(coordinate_range + np.median(np.diff(distinct_coordinates)))
    if not periodic > coordinate_range:
        raise InputError(
            f"`periodic` must exceed the range of the values, {coordinate_range:g}, got a period "
            f"of {periodic}."
        )
    return float(periodic)
