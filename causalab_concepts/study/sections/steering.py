"""The `steering` section."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt, model_validator

from causalab_concepts.core.config_base import ConfigSection
from causalab_concepts.core.config_paths import PathOrDataFrame
from causalab_concepts.core.sites import Scope
from causalab_concepts.data.formats.file_options import FileOptions
from causalab_concepts.pipeline.settings import HubModel, expand_model_name
from causalab_concepts.steering.map_names import MapName
from causalab_concepts.study.sections.manifold import Geometry
from causalab_concepts.study.sections.model import ScorerConfigs


class PathConfig(ConfigSection):
    """A path along a manifold, from one value of its concept to another."""

    start: str
    end: str
    geometry: Geometry = "spline"


class SteeringConfig(FileOptions):
    """The `steering` section: the texts to steer, the map and its doses, and the scorers."""

    texts: PathOrDataFrame
    text: str = "text"
    concept: str | None = None
    doses: Literal["auto"] | list[FiniteFloat] = "auto"
    map: Literal[MapName, "gaussian_transport", "lineas"] = "anchored"
    path: PathConfig | None = None
    mode: Literal["rewrite", "continue"] = "rewrite"
    scope: Scope = "generated"
    instruction: Annotated[str, Field(pattern=r"\{text\}")] | None = None
    classifiers: ScorerConfigs = Field(default_factory=dict)
    fluency_model: Annotated[HubModel, BeforeValidator(expand_model_name)] | None = None
    fluency_budget: Annotated[float, Field(gt=1)] = 1.5
    max_new_tokens: PositiveInt | None = None
    respondents: PositiveInt | None = None

    @model_validator(mode="after")
    def _reject_unused_settings(self) -> Self:
        self.reject_keys(["decimal"], "is for numbers, and this table has only texts")
        if self.path:
            self.reject_keys(["map"], "cannot go with `path`")
        if self.mode == "continue":
            self.reject_keys(["instruction"], "needs `mode: rewrite`")
        return self
