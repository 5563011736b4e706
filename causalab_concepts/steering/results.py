"""The results of steering: texts with their measurements, and the coordinates of tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from causalab_concepts.core.display import NotebookDisplayMixin
from causalab_concepts.effects.analysis import to_json_records
from causalab_concepts.errors import InputError
from causalab_concepts.steering.failures import has_degenerate_kind
from causalab_concepts.steering.maps import SteeringMap

# A fluent dose's fraction of degenerate texts exceeds that of dose 0 by at most this.
MAX_EXCESS_DEGENERATE_FRACTION = 0.25
# Token values beyond this quantile of their absolute values get the full shade.
SHADE_SATURATION_QUANTILE = 0.95


@dataclass(frozen=True, repr=False)
class DoseResponse(NotebookDisplayMixin):
    """Steered texts, with their measurements.

    Attributes:
        texts: A row for each original text and dose. docs/steering.md defines its columns.
        scores: The names of the columns that hold classifiers' scores.
        fluency_budget: The largest acceptable ratio of perplexity to that at dose 0.
        exploratory: Whether the map or the subspace lacks the verdict `clean`.
        steering_map: The map at a dose of 1.
        chat_settings: The `chat_template_kwargs` and the `chat_date` of the rewriting prompts, if
            the template used any.
    """

    texts: pd.DataFrame
    scores: list[str]
    fluency_budget: float
    exploratory: bool
    steering_map: SteeringMap | None = None
    chat_settings: dict[str, Any] = field(default_factory=dict)

    @property
    def measures(self) -> list[str]:
        """The names of the columns of `texts` that `table` averages."""
        return ["dose_realised", "leakage", "perplexity_ratio", *self.scores]

    def table(self) -> pd.DataFrame:
        """Return a row for each dose: each measure's mean and SE, and the fraction that `failed`.

        The mean of `perplexity_ratio` is geometric, with an SE by the delta method. `fluent` says
        whether the dose is within the fluency budget.
        """
        texts = self.texts.assign(
            perplexity_ratio=np.log(self.texts["perplexity_ratio"]),
            has_failed=self.texts["failed"] != "",
            is_degenerate=[has_degenerate_kind(kinds) for kinds in self.texts["failed"]],
        )
        by_dose = texts.groupby("dose")
        means = by_dose[self.measures].mean()
        standard_errors = by_dose[self.measures].sem().add_suffix("_se")
        table = means.join(standard_errors)
        table["perplexity_ratio"] = np.exp(table["perplexity_ratio"])
        table["perplexity_ratio_se"] *= table["perplexity_ratio"]
        table["failed"] = by_dose["has_failed"].mean()

        # Perplexity alone would pass repeated or rambling text, which is easy to predict.
        degenerate_fraction = by_dose["is_degenerate"].mean()
        max_degenerate_fraction = degenerate_fraction[0.0] + MAX_EXCESS_DEGENERATE_FRACTION
        is_within_budget = table["perplexity_ratio"] <= self.fluency_budget
        table["fluent"] = is_within_budget & (degenerate_fraction <= max_degenerate_fraction)
        return table.reset_index()

    def strongest_dose(self, sign: int = 1) -> float:
        """Return the largest dose of that sign up to which every dose is fluent, or 0."""
        table = self.table()
        same_sign_rows = table[table["dose"] * sign > 0].sort_values("dose", key=np.abs)
        fluent_doses = same_sign_rows["dose"][same_sign_rows["fluent"].cummin()]
        if fluent_doses.empty:
            return 0.0
        return float(fluent_doses.iloc[-1])

    def assign(
        self, respondents: int | None = None, seed: int = 0, doses: Sequence[float] | None = None
    ) -> pd.DataFrame:
        """Return a row for each respondent, with a random text at a random one of `doses`.

        By default there is one respondent for each original text, and all the doses are used. Doses
        are balanced and independent of the texts. Failed rewrites stay in, flagged, since dropping
        them would undo the randomisation.
        """
        text_count = self.texts["index"].nunique()
        arms = np.unique(doses or self.texts["dose"]).astype(float)
        if not np.isin(arms, self.texts["dose"]).all():
            raise InputError(
                "`doses` must be among the doses that were written, "
                f"{self.texts['dose'].unique().tolist()}, got {arms.tolist()}."
            )
        respondent_count = respondents or text_count
        if respondent_count < len(arms):
            raise InputError(
                f"`respondents` (by default, the number of texts) must be at least the number of "
                f"doses, {len(arms)}, got {respondent_count}."
            )
        rng = np.random.default_rng(seed)
        text_indices = _draw_balanced_indices(rng, text_count, respondent_count)
        arm_indices = _draw_balanced_indices(rng, len(arms), respondent_count)
        assignment = pd.DataFrame(
            {
                "respondent": np.arange(1, respondent_count + 1),
                "index": text_indices,
                "dose": arms[arm_indices],
            }
        )
        return assignment.merge(self.texts, on=["index", "dose"], how="left")

    def summary(self) -> dict[str, Any]:
        """Return the entry of results.json."""
        return {
            "doses": to_json_records(self.table()),
            "strongest_dose": self.strongest_dose(),
            "strongest_negative_dose": self.strongest_dose(-1),
            "fluency_budget": self.fluency_budget,
            "exploratory": self.exploratory,
            **self.chat_settings,
        }

    def __repr__(self) -> str:
        return self.table()[["dose", *self.measures, "failed", "fluent"]].to_string(index=False)


def _draw_balanced_indices(rng: np.random.Generator, level_count: int, size: int) -> np.ndarray:
    """Return `size` shuffled indices below `level_count`, whose counts differ by at most 1."""
    repeated_levels = np.resize(rng.permutation(level_count), size)
    return rng.permutation(repeated_levels)


@dataclass(frozen=True, repr=False)
class TokenCoordinates(NotebookDisplayMixin):
    """A row for each token: its `text`, `position` and `token`, and its coordinates `z_1`, ...

    `edits` is its signed distance from the pairs' midpoint along the concept, in typical edits.
    """

    rows: pd.DataFrame

    def table(self) -> pd.DataFrame:
        """Return a copy of `rows`."""
        return self.rows.copy()

    def compute_token_shades(self) -> list[list[tuple[str, float, float]]]:
        """Return (token, value, shade from −1 to 1) for each token of each text.

        The value is `edits` or, for a concept with no direction, the centred `z_1`.
        """
        if "edits" in self.rows:
            values = self.rows["edits"]
        else:
            values = self.rows["z_1"] - self.rows["z_1"].mean()
        saturation_value = values.abs().quantile(SHADE_SATURATION_QUANTILE) or 1
        table = self.rows.assign(value=values, shade=(values / saturation_value).clip(-1, 1))
        return [
            list(zip(text_rows["token"], text_rows["value"], text_rows["shade"], strict=True))
            for _, text_rows in table.groupby("text")
        ]

    def __repr__(self) -> str:
        return self.rows.to_string(index=False, float_format="{:.2f}".format)
