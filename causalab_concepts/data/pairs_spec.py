"""A concept's section of a study file: the source and the layout of its pairs."""

from typing import Literal

from pydantic import Field, ValidationInfo, model_validator

from causalab_concepts.core.config_paths import PathList, PathOrDataFrame, resolve_location
from causalab_concepts.data.formats.file_options import FileOptions
from causalab_concepts.data.parsing.missing_values import ValueSetting
from causalab_concepts.data.parsing.text_cells import normalize_label

Scale = Literal["binary", "graded"]
# One column for both sides of a pair, or the negative side's column and the positive side's.
SideColumns = str | tuple[str, str]


def expand_side_columns(columns: SideColumns) -> tuple[str, str]:
    """Return the column of the negative side and that of the positive side."""
    return (columns, columns) if isinstance(columns, str) else columns


class PairsSpec(FileOptions):
    """Where a concept's pairs are.

    `negative` and `positive` name two columns; with `pair_key`, two values of the `side` column;
    and without `pairs`, two text files. A concept with many `values` has `templates`, or a table
    of `texts` with a `value` column and, for minimal pairs, a `context` column. `missing` and
    `valid_values` are as for observations, and apply to `list_coded_columns()`.
    """

    pairs: PathOrDataFrame | None = None
    negative: str = "negative"
    positive: str = "positive"
    pair_key: str | None = None
    side: str = "side"
    text: str = "text"
    group: str | None = None
    cluster: str | None = None
    score: SideColumns | None = None
    outcome: SideColumns | None = None
    nuisances: list[str] | dict[str, SideColumns] = Field(default_factory=list)
    span: SideColumns | None = None
    missing: ValueSetting = None
    valid_values: ValueSetting = None
    values: list[str] | None = Field(None, min_length=2)
    templates: list[str] | None = None
    texts: PathOrDataFrame | None = None
    value: str = "value"
    context: str | None = None
    scale: Scale | None = None
    embeddings: PathList = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_layout(self, info: ValidationInfo) -> PairsSpec:
        if not self.list_coded_columns():
            self.reject_keys(["missing", "valid_values"], "needs a column of numbers or labels")
        if self.values or self.templates or self.texts is not None:
            self._validate_multi_valued_layout()
            return self
        self.reject_keys(["value", "context"], "needs `values`")
        if not self.pair_key:
            self.reject_keys(["side", "text"], "needs `pair_key`")
        if self.pairs is None:
            self._validate_text_file_layout()
            self.negative = str(resolve_location(self.negative, info))
            self.positive = str(resolve_location(self.positive, info))
        return self

    def _validate_multi_valued_layout(self) -> None:
        remedy = "give `values` in order, with `templates` or `texts`, and no more"
        if not self.values:
            raise ValueError(f"`values` is not set; {remedy}")
        if not self.templates and self.texts is None:
            raise ValueError(f"neither `templates` nor `texts` is set; {remedy}")
        if self.templates and self.texts is not None:
            raise ValueError(f"both `templates` and `texts` are set; {remedy}")
        if self.pairs is not None:
            raise ValueError(f"`pairs` is set beside `values`; {remedy}")
        optional_columns = self.list_optional_columns()
        if optional_columns:
            raise ValueError(f"the columns {optional_columns} are set beside `values`; {remedy}")
        if len(set(map(normalize_label, self.values))) < len(self.values):
            raise ValueError(f"a value is listed twice in `values`: {self.values}")
        self.reject_keys(
            ["negative", "positive", "pair_key", "side", "scale"], "is not for `values`"
        )
        if self.templates:
            self.reject_keys(
                ["text", "value", "context", *FileOptions.model_fields], "needs `texts`"
            )

    def _validate_text_file_layout(self) -> None:
        self.reject_keys(["sheet", "decimal"], "is for a table, and these are text files")
        if not {"negative", "positive"} <= self.model_fields_set:
            raise ValueError(
                "give `pairs` (a table), or `negative` and `positive` (two text files)"
            )
        columns = [self.pair_key] if self.pair_key else self.list_optional_columns()
        if columns:
            raise ValueError(
                f"text files have no columns such as {columns[0]!r}; put the pairs in a table"
            )

    def get_nuisance_columns(self) -> dict[str, SideColumns]:
        """Return the columns of each nuisance measure, by its name."""
        if isinstance(self.nuisances, list):
            return {name: name for name in self.nuisances}
        return self.nuisances

    def list_used_columns(self) -> list[str]:
        """Return every column of the table that a setting names."""
        if self.values:
            return [column for column in (self.text, self.value, self.context) if column]
        if self.pair_key:
            return [self.pair_key, self.side, self.text, *self.list_optional_columns()]
        return [self.negative, self.positive, *self.list_optional_columns()]

    def list_numeric_columns(self) -> list[str]:
        """Return the columns of `score`, `outcome` and `nuisances`."""
        columns: list[str] = []
        for setting in (self.score, self.outcome, *self.get_nuisance_columns().values()):
            if setting:
                columns += expand_side_columns(setting)
        return columns

    def list_coded_columns(self) -> list[str]:
        """Return the columns in which a value could be a code for no answer."""
        label_columns = [self.group, self.cluster, self.pair_key, self.context]
        return [*self.list_numeric_columns(), *filter(None, label_columns)]

    def list_optional_columns(self) -> list[str]:
        """Return the columns that describe a pair, as opposed to those that define it."""
        settings = [self.group, self.cluster, self.score, self.outcome, self.span]
        settings += self.get_nuisance_columns().values()
        columns: list[str] = []
        for setting in settings:
            if setting:
                columns += dict.fromkeys(expand_side_columns(setting))
        return columns
