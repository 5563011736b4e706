"""The `interchange` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from causalab_concepts.core.config_base import ConfigSection
from causalab_concepts.core.sites import RESIDUAL_STREAM, Component, Layer, Site
from causalab_concepts.data.pairs_spec import PairsSpec
from causalab_concepts.pipeline.settings import MethodOptions

# A token index, or the name of a position or of a region.
Position = Annotated[int | str, Field(union_mode="left_to_right")]


class AnswerColumn(ConfigSection):
    """The column of the pairs' table that holds each pair's answer."""

    column: str


class SweepConfig(ConfigSection):
    """The grid of sites, ranks and methods in `interchange.sweep`."""

    layers: list[Layer] | None = None
    positions: Literal["regions"] | list[Position] | None = None
    k: list[PositiveInt] = Field(default_factory=lambda: [1])
    methods: list[str] | None = None
    component: Component | None = None
    head: NonNegativeInt | Literal["each"] | None = None
    control: bool = False


class SiteConfig(ConfigSection):
    """One of the sites in `interchange.together`."""

    layer: Layer
    component: Component = RESIDUAL_STREAM
    head: NonNegativeInt | None = None

    def build_site(self) -> Site:
        return Site(self.layer, self.component, self.head)

    @model_validator(mode="after")
    def _check_site(self) -> Self:
        self.build_site()  # raises for an invalid combination
        return self


class SharedInterchangeConfig(ConfigSection):
    """The interchange settings that a study file and causalab's analysis have in common."""

    template: str | None = None
    whole_regions: bool = False
    sweep: SweepConfig | None = None
    together: list[SiteConfig] = Field(default_factory=list)
    isolate: PairsSpec | None = None
    isolate_answers: tuple[str, str] | None = None

    @model_validator(mode="after")
    def _check_isolation_settings(self) -> Self:
        if self.isolate is None:
            if self.isolate_answers is not None:
                raise ValueError("`isolate_answers` needs `isolate`; give them together")
            return self
        if self.isolate_answers is None:
            raise ValueError("`isolate` needs `isolate_answers`; give them together")
        unused_keys = ["outcome", "scale", "score", "group", "nuisances", "embeddings", "values"]
        self.isolate.reject_keys(unused_keys, "has no effect on an isolation test", "isolate.")
        return self


class InterchangeConfig(SharedInterchangeConfig):
    """The `interchange` section: where the subspace is swapped, and what behaviour is measured."""

    concept: str | None = None
    position: Position = "last"
    regions: dict[str, str | tuple[str, str]] = Field(default_factory=dict)
    negative_answer: str | AnswerColumn | None = None
    positive_answer: str | AnswerColumn | None = None
    label: str | None = None
    compare_methods: bool | list[str] = False
    method_options: dict[str, MethodOptions] = Field(default_factory=dict)
    randomised_dose: bool = False

    @property
    def region_columns(self) -> dict[str, tuple[str, str]]:
        """The columns that hold each region's phrase, in the negative and the positive text."""
        columns_by_region = {}
        for region, columns in self.regions.items():
            columns_by_region[region] = (columns, columns) if isinstance(columns, str) else columns
        return columns_by_region

    @property
    def answers(self) -> list[str | AnswerColumn]:
        """The negative and the positive answer, or an empty list for a classifier."""
        answers = (self.negative_answer, self.positive_answer)
        return [answer for answer in answers if answer is not None]

    @property
    def answer_columns(self) -> list[str]:
        return [answer.column for answer in self.answers if isinstance(answer, AnswerColumn)]

    @property
    def required_columns(self) -> tuple[str, ...]:
        """The columns of the pairs' table that hold answers and regions."""
        columns = self.answer_columns
        for side_columns in self.region_columns.values():
            columns.extend(side_columns)
        return tuple(columns)

    @model_validator(mode="after")
    def _check_behaviour_settings(self) -> Self:
        expected_answer_count = 2 if self.label is None else 0
        if len(self.answers) != expected_answer_count:
            raise ValueError(
                "give `negative_answer` and `positive_answer`, or a classifier's `label`; "
                f"got {len(self.answers)} of the answers, and the label {self.label!r}"
            )
        has_sweep_methods = self.sweep and self.sweep.methods
        if not (self.compare_methods or has_sweep_methods):
            self.reject_keys(["method_options"], "needs `compare_methods` or `sweep.methods`")
        if self.randomised_dose and self.answer_columns:
            raise ValueError(
                "`randomised_dose` needs answers that are the same for all texts, "
                f"got the column {self.answer_columns[0]!r}"
            )
        return self
