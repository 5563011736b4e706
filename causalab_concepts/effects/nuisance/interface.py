"""The arguments and the result of every nuisance learner."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.partially_linear.half_samples import HalfSampleFits
from causalab_concepts.subspace.geometry import compute_coordinates


@dataclass(frozen=True)
class Controls:
    """The controls other than a design's covariates: R, the part of `states` outside `basis`.

    Attributes:
        states: (n, d) activations, or any other columns that may need a penalty.
        basis: (d, K) concept axes. If K is 0, R is all of `states`.
        fixed: Whether to adjust for R. If False, the covariates are the only controls.
    """

    states: np.ndarray
    basis: np.ndarray
    fixed: bool = True

    @classmethod
    def plain(cls, columns: np.ndarray) -> Controls:
        """Return controls that are (n, d) `columns` themselves, with no concept axes."""
        return cls(columns, np.empty((columns.shape[1], 0)))

    def rest(self) -> np.ndarray:
        """Return (n, d) R: `states` minus their projection on `basis`."""
        return self.states - compute_coordinates(self.states, self.basis) @ self.basis.T


@dataclass(frozen=True)
class Halves:
    """Bases that were estimated from complementary halves of the pairs.

    Attributes:
        bases: (splits, 2, d, K) each half's joint basis.
        units: The number of independent pairs.
    """

    bases: np.ndarray
    units: int


@dataclass(frozen=True)
class Residuals:
    """A learner's result.

    Attributes:
        values: (repeats, n, 1 + K) the outcome and the treatments, minus their predictions.
        halves: The last split's fits under each half-sample basis.
        inflation: The ratio of θ's variance to the first-order formula, if the learner knows it.
        penalty: The ridge penalty, if the learner has one.
    """

    values: np.ndarray
    halves: HalfSampleFits | None = None
    inflation: float = 1
    penalty: float | None = None


@runtime_checkable
class Nuisance(Protocol):
    """A nuisance learner. Its constructor's arguments are its `learner_options`."""

    def check(self, design: Design) -> None:
        """Raise `InputError` if this learner cannot fit `design`. It runs before any encoding."""

    def residuals(
        self,
        design: Design,
        treatments: np.ndarray,
        controls: Controls,
        splits: Iterable[np.ndarray],
        halves: Halves | None = None,
    ) -> Residuals:
        """Return the residuals of the outcome and the (n, K) `treatments` on the controls.

        Each of `splits` holds (n,) fold indices. With `halves`, the treatments must be Z, the
        coordinates of `controls.states` in `controls.basis`.
        """
