"""The `data` section of a study file: the observations' table and the role of each column."""

from typing import ClassVar

from pydantic import Field, model_validator

from causalab_concepts.core.config_base import normalize_name_list
from causalab_concepts.core.config_paths import PathList, PathOrDataFrame
from causalab_concepts.data.formats.file_options import FileOptions
from causalab_concepts.data.label_sheet import LabelSheetOptions
from causalab_concepts.data.normalization import normalize_name
from causalab_concepts.data.parsing.missing_values import ValueSetting

OUTCOME_PLACEHOLDER = "CHOOSE"  # what `init` writes where several columns could be the outcome


class ObservationsSpec(FileOptions):
    """Where the observations are.

    `categorical` and `numeric` list covariates that are codes, and amounts. `missing` lists the
    codes for no answer: in all the columns but the texts, or by column. `valid_values` lists the
    real values that resemble such codes. `levels` gives a column's labels in rising order.
    """

    setting_prefix: ClassVar[str] = "data."

    path: PathOrDataFrame
    text: str = "text"
    outcome: str | list[str] = Field(default="outcome", min_length=1)
    trials: str | None = None
    covariates: list[str] = Field(default_factory=list)
    categorical: list[str] = Field(default_factory=list)
    numeric: list[str] = Field(default_factory=list)
    missing: ValueSetting = None
    valid_values: ValueSetting = None
    levels: dict[str, list[str]] = Field(default_factory=dict)
    cluster: str | list[str] | None = None
    weights: str | None = None
    span: str | None = None
    fixed_effects: str | list[str] | None = None
    subgroup: str | None = None
    moderators: str | list[str] | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    label_probability: str | None = None
    label_sheet: PathOrDataFrame | None = None
    label_sheet_options: LabelSheetOptions = Field(default_factory=LabelSheetOptions)
    embeddings: PathList = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_settings(self) -> ObservationsSpec:
        self.covariates = list(dict.fromkeys([*self.covariates, *self.categorical, *self.numeric]))
        self._validate_column_roles()
        self._validate_label_settings()
        self._validate_trials_column()
        return self

    def _validate_column_roles(self) -> None:
        for column in self.categorical:
            if column in self.numeric:
                raise ValueError(f"{column!r} is both `categorical` and `numeric`")
        outcomes = normalize_name_list(self.outcome)
        if OUTCOME_PLACEHOLDER in outcomes:
            raise ValueError("set `outcome` to the name of the outcome's column")
        regressors = [
            *self.covariates,
            *normalize_name_list(self.fixed_effects),
            *normalize_name_list(self.moderators),
        ]
        regressor_names = set(map(normalize_name, regressors))
        for role, columns in (("outcome", outcomes), ("text", [self.text])):
            for column in columns:
                if normalize_name(column) in regressor_names:
                    raise ValueError(
                        f"the `{role}` column {column!r} is also a covariate, a fixed effect or a "
                        "moderator; remove it from those"
                    )

    def _validate_label_settings(self) -> None:
        if not self.labels:
            self.reject_keys(["label_probability"], "needs `labels`")
        elif self.label_sheet is not None:
            raise ValueError("give `labels` or `label_sheet`, and not both")
        if self.label_sheet is None and self.label_sheet_options.find_non_default_keys(
            *FileOptions.model_fields
        ):
            raise ValueError("`label_sheet_options` needs `label_sheet`")

    def _validate_trials_column(self) -> None:
        if self.trials and self.trials in (*normalize_name_list(self.outcome), self.weights):
            raise ValueError(
                "`trials` needs a column of its own, and weights the rows by itself; "
                f"{self.trials!r} is also `outcome` or `weights`"
            )

    def list_numeric_columns(self) -> list[str]:
        """Return the outcomes, covariates and moderators, which may be parsed as numbers."""
        return [
            *normalize_name_list(self.outcome),
            *self.covariates,
            *normalize_name_list(self.moderators),
        ]

    def list_non_text_columns(self) -> list[str]:
        """Return every column that a setting names, except `text`."""
        optional = [self.weights, self.trials, self.span, self.subgroup, self.label_probability]
        return [
            *self.list_numeric_columns(),
            *filter(None, optional),
            *normalize_name_list(self.cluster),
            *normalize_name_list(self.fixed_effects),
            *self.labels.values(),
        ]
