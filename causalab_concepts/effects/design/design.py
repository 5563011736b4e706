"""The `Design` value, with the weighted statistics that every estimator computes on it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Literal

import numpy as np
from pydantic import BaseModel

from causalab_concepts.effects.design.fixed_effects import FixedEffects
from causalab_concepts.errors import InputError

MIN_ROWS = 30
MIN_RELIABLE_CLUSTERS = 30  # with fewer, cluster-robust intervals are only approximate
MAX_GROUP_WEIGHT_FRACTION = 0.4
MIN_ROWS_PER_LEVEL = 5
MAX_RARE_LEVEL_FRACTION = 0.05


class NoteKind(Enum):
    """The subject of a note about a design."""

    MISSING_COVARIATE = auto()
    SINGLETON_GROUPS = auto()
    FEW_CLUSTERS = auto()
    FEW_TEXTS = auto()
    TEXTS_LINK_CLUSTERS = auto()
    FIXED_TEXTS = auto()


# These notes apply only where the texts are a sample from a population of texts.
SAMPLED_TEXT_NOTE_KINDS = frozenset({NoteKind.FEW_TEXTS, NoteKind.TEXTS_LINK_CLUSTERS})


@dataclass(frozen=True)
class Note:
    """A caveat. Code reads its `kind`, and users read its `message`."""

    kind: NoteKind
    message: str


class VariableRoles(BaseModel):
    """The names of the variables in each role. Results store these fields under `design`.

    `outcome` is "chance" for a binary outcome, "share" for a count out of trials, and "amount"
    for any other.
    """

    outcome: Literal["amount", "chance", "share"] = "amount"
    covariates: list[str] = []
    fixed_effects: list[str] = []
    cluster: list[str] = []
    weights: list[str] = []


@dataclass(frozen=True)
class Design:
    """The n rows of an analysis, without their activations.

    Attributes:
        outcome: (n,) outcome.
        covariates: (n, p) standardised covariates, with indicators of any small fixed effects.
        weights: (n,) positive weights with mean 1.
        is_weighted: Whether the user gave weights or trials.
        clusters: (n,) codes for each clustering dimension, the one with the fewest clusters first.
            Errors may be correlated within a cluster.
        text_codes: (n,) codes that are equal for identical texts, whose errors may be correlated.
        fold_units: (n,) codes of the sets of rows that must stay in one fold.
        note_records: Caveats about the design.
        fixed_effects: All the fixed effects.
        absorbed_effects: The fixed effects that have too many levels to be indicator columns.
        absorbed_df: The degrees of freedom used by absorbed effects that cross the clusters.
        roles: The names of the variables.
    """

    outcome: np.ndarray
    covariates: np.ndarray
    weights: np.ndarray
    is_weighted: bool
    clusters: tuple[np.ndarray, ...]
    text_codes: np.ndarray
    fold_units: np.ndarray
    note_records: tuple[Note, ...] = ()
    fixed_effects: FixedEffects | None = None
    absorbed_effects: FixedEffects | None = None
    absorbed_df: int = 0
    roles: VariableRoles = field(default_factory=VariableRoles)

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def notes(self) -> list[str]:
        """The messages of the notes."""
        return [note.message for note in self.note_records]

    def center_columns(self, values: np.ndarray) -> np.ndarray:
        """Return (n, ...) `values` minus their weighted mean."""
        return values - np.average(values, axis=0, weights=self.weights)

    def compute_sd(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted standard deviation of each column of (n, ...) `values`."""
        variance = np.average(self.center_columns(values) ** 2, axis=0, weights=self.weights)
        return np.sqrt(variance)

    def compute_gram(self, columns: np.ndarray) -> np.ndarray:
        """Return the (..., q, q) weighted Gram matrices of (..., n, q) `columns`."""
        return np.swapaxes(columns, -1, -2) @ (columns * self.weights[:, None])

    def compute_dominant_weight_fraction(self, codes: np.ndarray) -> float:
        """Return the largest group's fraction of the weight if it invalidates an interval, else 0.

        Among only a few groups, none counts as dominant.
        """
        fractions = np.bincount(codes, self.weights) / self.weights.sum()
        has_many_groups = len(fractions) > MIN_RELIABLE_CLUSTERS / 3
        if has_many_groups and fractions.max() > MAX_GROUP_WEIGHT_FRACTION:
            return float(fractions.max())
        return 0.0

    def require_common_levels(self) -> None:
        """Refuse rare covariate levels, which a learner cannot estimate from training folds."""
        is_maximum = self.covariates == self.covariates.max(axis=0, initial=-np.inf)
        is_minimum = self.covariates == self.covariates.min(axis=0, initial=np.inf)
        is_indicator = (is_maximum | is_minimum).all(axis=0)
        is_rare_indicator = is_indicator & (is_maximum.sum(axis=0) < MIN_ROWS_PER_LEVEL)
        rare_fraction = is_maximum[:, is_rare_indicator].any(axis=1).mean()
        if rare_fraction > MAX_RARE_LEVEL_FRACTION:
            raise InputError(
                f"At most {MAX_RARE_LEVEL_FRACTION:.0%} of the rows may have a level of "
                f"`covariates` that occurs in under {MIN_ROWS_PER_LEVEL} rows, got "
                f"{rare_fraction:.0%}. Use `learner: auto`, or give that column as `fixed_effects`."
            )

    def absorb_fixed_effects(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals of (n, q) `values` on the absorbed fixed effects, if any."""
        if self.absorbed_effects is None:
            return values
        return self.absorbed_effects.residualize(values)

    def apply_within_transform(self) -> Design:
        """Return this design with the absorbed effects removed from its outcome and covariates.

        Covariates that are constant within the groups are dropped.
        """
        if self.absorbed_effects is None:
            return self
        outcome = self.absorb_fixed_effects(self.outcome[:, None])[:, 0]
        covariates = self.absorb_fixed_effects(self.covariates)
        is_varying = covariates.std(axis=0) > 1e-9
        return replace(self, outcome=outcome, covariates=covariates[:, is_varying])

    def with_fixed_texts(self, notes: Iterable[str]) -> Design:
        """Return this design with its texts treated as fixed stimuli, and with further `notes`.

        Fixed texts are not a sample, so rows that have the same text are independent.
        """
        row_indices = np.arange(len(self))
        fold_units = self.clusters[0] if self.clusters else row_indices
        records = [note for note in self.note_records if note.kind not in SAMPLED_TEXT_NOTE_KINDS]
        records += [Note(NoteKind.FIXED_TEXTS, message) for message in notes]
        return replace(
            self, text_codes=row_indices, fold_units=fold_units, note_records=tuple(records)
        )
