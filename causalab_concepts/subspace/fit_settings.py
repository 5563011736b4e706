"""The validated settings of a Stage 1 fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.fitter import SubspaceMethod
from causalab_concepts.subspace.geometry import has_full_column_rank
from causalab_concepts.subspace.registry import SUPPLIED_METHOD, get_method

DEFAULT_SPLIT_COUNT = 50
MIN_SPLIT_COUNT = 2


@dataclass(frozen=True)
class FitSettings:
    """A method with the settings of its fit and its diagnostics.

    Attributes:
        split_count: The number of random split-half refits.
        candidate_count: The number of methods among which this one is chosen. The significance
            level of the sign agreement is divided by it (Bonferroni).
        supplied_basis: The user's (d, k) basis, which `method` then returns for every sample.
    """

    method_name: str
    method: SubspaceMethod
    k: int | Literal["auto"]
    options: Mapping[str, Any]
    split_count: int
    seed: int
    candidate_count: int = 1
    supplied_basis: np.ndarray | None = None

    @property
    def has_supplied_basis(self) -> bool:
        return self.supplied_basis is not None

    def with_method(self, method_name: str) -> FitSettings:
        """Return a copy that uses another registered method, with no options."""
        return replace(self, method_name=method_name, method=get_method(method_name), options={})


def build_fit_settings(
    method: str | ArrayLike,
    k: int | Literal["auto"] | None,
    options: Mapping[str, Any],
    splits: int | None,
    seed: int,
) -> FitSettings:
    """Return the settings for these arguments of `fit_subspaces`, with their defaults resolved."""
    is_positive_integer = isinstance(k, Integral) and int(k) >= 1
    if k not in ("auto", None) and not is_positive_integer:
        raise InputError(f'`k` must be an integer of at least 1, or "auto", got {k!r}.')
    if splits is not None and splits < MIN_SPLIT_COUNT:
        raise InputError(f"`splits` must be at least {MIN_SPLIT_COUNT}, got {splits}.")
    if not isinstance(method, str):
        return _build_supplied_basis_settings(method, k, options, splits, seed)
    method_function = get_method(method)
    if splits is None:
        # A slow method, such as DAS, declares a lower default as its `splits` attribute.
        splits = getattr(method_function, "splits", DEFAULT_SPLIT_COUNT)
    return FitSettings(
        method_name=method,
        method=method_function,
        k=k or 1,
        options=options,
        split_count=splits,
        seed=seed,
    )


def _build_supplied_basis_settings(
    supplied_basis: ArrayLike,
    k: int | Literal["auto"] | None,
    options: Mapping[str, Any],
    splits: int | None,
    seed: int,
) -> FitSettings:
    basis = validate_matrix(supplied_basis, "The supplied basis").astype(np.float64)
    axis_count = basis.shape[1]
    if k not in (None, axis_count):
        raise InputError(
            f"`k` must equal the supplied basis's column count, {axis_count}, got {k!r}. Omit `k`."
        )
    reject_supplied_basis_options(options)
    if splits is not None:
        raise InputError(
            f"`splits` must be omitted for a supplied basis, which is never refitted, got {splits}."
        )
    if not has_full_column_rank(basis):
        raise InputError("The supplied basis has linearly dependent or zero columns. Remove them.")
    return FitSettings(
        method_name=SUPPLIED_METHOD,
        method=lambda *_: basis,
        k=axis_count,
        options={},
        split_count=DEFAULT_SPLIT_COUNT,
        seed=seed,
        supplied_basis=basis,
    )


def reject_supplied_basis_options(options: Mapping[str, Any]) -> None:
    """Raise InputError if method `options` accompany a supplied basis."""
    if options:
        raise InputError(
            "`options` must be omitted for a supplied basis, which is never refitted, got "
            f"{list(options)}."
        )
