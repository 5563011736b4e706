"""The settings of the two stages, shared by all front ends. Field names are study-file keys."""

from collections.abc import Collection
from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from causalab_concepts.core.config_base import ConfigSection
from causalab_concepts.core.config_paths import resolve_location
from causalab_concepts.core.pooling import Pooling
from causalab_concepts.core.sites import RESIDUAL_STREAM, Component, Layer, Site
from causalab_concepts.data.observations_spec import ObservationsSpec
from causalab_concepts.data.pairs_spec import PairsSpec, Scale
from causalab_concepts.effects.options import Options
from causalab_concepts.errors import InputError, format_suggestion

# The "auto" learner fits on all the rows, so further sample splits hardly change its result.
AUTO_LEARNER_REPEATS = 1
OTHER_LEARNER_REPEATS = 5
_OPTION_DEFAULTS: dict[str, Any] = {option.name: option.default for option in fields(Options)}


def expand_model_name(value: Any) -> Any:
    """Return `{"name": value}` for a model that is given as a string, else `value` unchanged."""
    if isinstance(value, str):
        return {"name": value}
    return value


def _normalize_layers(layers: Any) -> Any:
    """Return a single layer as a list, and an empty value as "auto"."""
    if layers == "last" or isinstance(layers, int):
        return [layers]
    return layers or "auto"


def _resolve_path_option(options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    """Return a copy of `options` with any `path` resolved against the study file's directory."""
    resolved_options = dict(options)
    if "path" in options:
        resolved_options["path"] = str(resolve_location(options["path"], info))
    return resolved_options


MethodOptions = Annotated[dict[str, Any], AfterValidator(_resolve_path_option)]
Controls = Literal["residual", "covariates", "outcome"]


class HubModel(ConfigSection):
    """A model, identified by its name on the Hugging Face Hub or by a local directory."""

    name: str = "sentence-transformers/all-mpnet-base-v2"
    revision: str | None = None
    trust_remote_code: bool = False

    @field_validator("name")
    @classmethod
    def _resolve_local_directory(cls, name: str, info: ValidationInfo) -> str:
        directory = resolve_location(name, info)
        return str(directory) if directory.is_dir() else name

    @property
    def hub_options(self) -> dict[str, Any]:
        """The keyword arguments that every loader of this model takes."""
        return {"revision": self.revision, "trust_remote_code": self.trust_remote_code}


class SubspaceConfig(ConfigSection):
    """The `subspace` section: where Stage 1 reads activations, and how it fits them."""

    method: str = "auto"
    options: MethodOptions = Field(default_factory=dict)
    k_features: PositiveInt | Literal["auto"] = 1
    layers: Annotated[Literal["auto"] | list[Layer], BeforeValidator(_normalize_layers)] = "auto"
    best_layers: PositiveInt = 1
    per_layer: bool = False
    component: Component = RESIDUAL_STREAM
    head: NonNegativeInt | None = None
    pooling: Pooling | None = None
    normalize: bool = False
    splits: Annotated[int, Field(ge=2, le=5000)] | None = None

    @property
    def layer_count(self) -> int:
        return self.best_layers if self.layers == "auto" else len(self.layers)

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.per_layer and self.layers == "auto":
            raise ValueError("`per_layer` needs a list of `layers`, such as [4, 8], got 'auto'")
        if self.best_layers > 1 and self.layers != "auto":
            raise ValueError(f"`best_layers` needs `layers: auto`, got {self.layers}")
        layers: list[Layer] = [0] if self.layers == "auto" else self.layers
        for layer in layers:
            Site(layer, self.component, self.head)  # raises for an invalid combination
        return self


class EffectConfig(ConfigSection):
    """The `effect` section. `Options` describes the estimator's keys, and sets their defaults."""

    controls: Controls = _OPTION_DEFAULTS["controls"]
    learner: str | None = _OPTION_DEFAULTS["learner"]
    scale: Scale | dict[str, Scale] | None = _OPTION_DEFAULTS["scale"]
    learner_options: dict[str, Any] = Field(default_factory=dict)
    penalty: PositiveFloat | None = _OPTION_DEFAULTS["penalty"]
    folds: Annotated[int, Field(ge=2, le=50)] = _OPTION_DEFAULTS["folds"]
    repeats: Annotated[int, Field(ge=1, le=1000)] | None = None  # the default depends on `learner`
    pair_uncertainty: Literal["ridge", "learner", "none"] = _OPTION_DEFAULTS["pair_uncertainty"]
    min_overlap: Annotated[float, Field(ge=0, lt=1)] = _OPTION_DEFAULTS["min_overlap"]
    allow_rejected: bool = False
    export_residual: bool = True

    def build_estimator_arguments(self) -> dict[str, Any]:
        """Return the options of `estimate_effect`, with `learner` and `repeats` resolved."""
        arguments = self.model_dump(exclude={"allow_rejected", "export_residual", "repeats"})
        learner = Options.of(arguments).learner
        default_repeats = AUTO_LEARNER_REPEATS if learner == "auto" else OTHER_LEARNER_REPEATS
        arguments["learner"] = learner
        arguments["repeats"] = self.repeats or default_repeats
        return arguments

    def build_estimator_options(self) -> Options:
        return Options.of(self.build_estimator_arguments())

    @model_validator(mode="after")
    def _check_learner(self) -> Self:
        self.build_estimator_options().build_learner()  # raises for an unknown learner or option
        return self


class SensitivityConfig(ConfigSection):
    """The `sensitivity` section: alternative specifications and robustness checks."""

    k_features: list[PositiveInt] = Field(default_factory=list)
    layers: list[Annotated[list[Layer], BeforeValidator(_normalize_layers)]] = Field(
        default_factory=list
    )
    methods: list[str] = Field(default_factory=list)
    models: list[Annotated[HubModel, BeforeValidator(expand_model_name)]] = Field(
        default_factory=list
    )
    learners: list[str] = Field(default_factory=list)
    controls: list[Controls] = Field(default=["covariates", "outcome"])
    negative_controls: dict[str, PairsSpec] = Field(default_factory=dict)
    confounding: Annotated[float, Field(gt=0, lt=1)] | None = None
    linearity: bool = True
    matching: bool = False
    transport: bool = False


class PanelConfig(ConfigSection):
    """The `panel` section: synthetic control and difference in differences."""

    unit: str
    time: str
    treated: str | list[str]
    start: str
    aggregate: Literal["mean", "sum"] | None = None
    concept: str | None = None
    estimators: list[Literal["synthetic_control", "difference_in_differences"]] = Field(
        default=["synthetic_control", "difference_in_differences"], min_length=1
    )


class CurveConfig(ConfigSection):
    """How a manifold's curve is fitted through the centroids of a concept's values."""

    periodic: bool = False
    smoothing: NonNegativeFloat = 0


class StageTwoConfig(ConfigSection):
    """The sections that Stage 2 reads."""

    data: ObservationsSpec | None = None
    effect: EffectConfig = Field(default_factory=EffectConfig)
    sensitivity: SensitivityConfig | None = None
    panel: PanelConfig | None = None

    @property
    def negative_controls(self) -> dict[str, PairsSpec]:
        return self.sensitivity.negative_controls if self.sensitivity else {}

    def check_applicable_settings(
        self, concepts: Collection[str], uses_span_pooling: bool, has_manifold: bool
    ) -> None:
        """Raise `InputError` for a setting that would have no effect for `concepts`."""
        self._check_concept_references(concepts)
        if self.data and not uses_span_pooling:
            self.data.reject_keys(["span"], "needs `subspace.pooling: span`", "data.")
        unused_keys = ["outcome", "scale"]
        if not uses_span_pooling:
            unused_keys.append("span")
        for name, spec in self.negative_controls.items():
            prefix = f"sensitivity.negative_controls.{name}."
            spec.reject_keys(unused_keys, "has no effect on a negative control", prefix)
        if has_manifold and len(concepts) == 1:
            self._reject_two_sided_settings()

    def _check_concept_references(self, concepts: Collection[str]) -> None:
        labelled_concepts = self.data.labels if self.data else {}
        for name in labelled_concepts:
            if name not in concepts:
                raise InputError(
                    f"`data.labels` has no such concept as {name!r}. "
                    f"{format_suggestion(name, concepts)}"
                )
        if self.panel:
            concept = self.panel.concept
            is_implied = concept is None and len(concepts) == 1
            if not is_implied and concept not in concepts:
                raise InputError(
                    f"set `panel.concept` to a concept's name, got {concept!r}. "
                    f"{format_suggestion(concept, concepts)}"
                )
        for name in self.negative_controls:
            if name in concepts:
                raise InputError(
                    f"`sensitivity.negative_controls.{name}` has the name of a concept; rename it"
                )

    def _reject_two_sided_settings(self) -> None:
        """Raise for settings that need a negative and a positive side, which a manifold lacks."""
        reason = "needs a concept with two sides"
        self.reject_keys(["sensitivity", "panel"], reason)
        self.effect.reject_keys(["pair_uncertainty", "export_residual", "scale"], reason, "effect.")
        if self.data:
            self.data.reject_keys(
                ["subgroup", "moderators", "labels", "label_sheet"], reason, "data."
            )
