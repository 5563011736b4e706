"""The top-level keys of a study file, and what follows from them.

docs/configuration.md describes every key.
"""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, StringConstraints

from causalab_concepts.core.config_base import ConfigSection
from causalab_concepts.core.config_paths import PathOrDataFrame
from causalab_concepts.core.config_traversal import walk_dotted_keys
from causalab_concepts.core.pooling import POOLING_BY_POSITION
from causalab_concepts.data.observations_spec import ObservationsSpec
from causalab_concepts.data.pairs_spec import PairsSpec
from causalab_concepts.pipeline.settings import StageTwoConfig, SubspaceConfig, expand_model_name
from causalab_concepts.study.sections.interchange import InterchangeConfig
from causalab_concepts.study.sections.manifold import ManifoldConfig
from causalab_concepts.study.sections.model import ModelConfig, ScorerConfigs
from causalab_concepts.study.sections.steering import SteeringConfig
from causalab_concepts.subspace.registry import needs_interchange_task

SECTIONS_AFTER_STAGE_ONE = ("data", "interchange", "steering", "manifold", "sensitivity", "panel")


class PaperConfig(ConfigSection):
    """The `paper` section: the files for publication, and the replication archive."""

    width: Annotated[float, Field(ge=4, le=12)] = 6.5
    archive_data: bool = False


def _expand_boolean_section(value: Any) -> Any:
    """Return a section with its defaults for `true`, None for `false`, else `value` unchanged."""
    if value is True:
        return {}
    if value is False:
        return None
    return value


class StudySchema(StageTwoConfig):
    """A study whose sections are each valid. `StudyConfig` adds the checks between sections."""

    title: str | None = None
    model: Annotated[ModelConfig, BeforeValidator(expand_model_name)] = Field(
        default_factory=ModelConfig
    )
    subspace: SubspaceConfig = Field(default_factory=SubspaceConfig)
    concepts: dict[Annotated[str, StringConstraints(min_length=1)], PairsSpec] = Field(min_length=1)
    nuisance_models: ScorerConfigs = Field(default_factory=dict)
    interchange: InterchangeConfig | None = None
    steering: SteeringConfig | None = None
    manifold: ManifoldConfig | None = None
    paper: Annotated[PaperConfig | None, BeforeValidator(_expand_boolean_section)] = Field(
        default_factory=PaperConfig
    )
    cache: bool | PathOrDataFrame = True
    seed: NonNegativeInt = 0

    @property
    def pair_specs(self) -> dict[str, PairsSpec]:
        """The pairs of the concepts and of the negative controls, by name."""
        return self.concepts | self.negative_controls

    @property
    def table_specs(self) -> dict[str, PairsSpec | ObservationsSpec]:
        """Each table whose texts need activations, by its dotted key."""
        specs: dict[str, PairsSpec | ObservationsSpec] = {}
        for name, spec in self.concepts.items():
            specs[f"concepts.{name}"] = spec
        for name, spec in self.negative_controls.items():
            specs[f"sensitivity.negative_controls.{name}"] = spec
        if self.data:
            specs["data"] = self.data
        return specs

    @property
    def uses_stored_embeddings(self) -> bool:
        """Whether files of embeddings replace the model."""
        return any(spec.embeddings for spec in self.table_specs.values())

    @property
    def needs_language_model_head(self) -> bool:
        """Whether the study generates text or scores answers, with a causal language model."""
        interchange_has_answers = self.interchange and self.interchange.answers
        manifold_has_answers = self.manifold and self.manifold.answers
        return bool(self.steering or interchange_has_answers or manifold_has_answers)

    @property
    def needs_interventions(self) -> bool:
        """Whether the study does more with its model than read pooled activations."""
        if self.interchange or self.needs_language_model_head:
            return True
        return needs_interchange_task(self.subspace.method)

    @property
    def needs_only_local_activations(self) -> bool:
        """Whether the main model's activations, computed locally, are all it needs of any model."""
        if self.needs_interventions or self.nuisance_models:
            return False
        if self.uses_stored_embeddings or self.model.remote:
            return False
        if self.sensitivity is None:
            return True
        return not self.sensitivity.models and not any(
            map(needs_interchange_task, self.sensitivity.methods)
        )

    @property
    def has_rewrite_steering(self) -> bool:
        """Whether steering rewrites texts, which uses the model's chat template."""
        return self.steering is not None and self.steering.mode == "rewrite"

    @property
    def has_interchange_layer_search(self) -> bool:
        """Whether interchange chooses the layer.

        Steering takes precedence, so that the `run` and `steer` commands choose the same layer.
        """
        return self.subspace.layers == "auto" and bool(self.interchange) and not self.steering

    def select_sections(self, *sections: str) -> Self:
        """Return a copy with Stage 1 and, of `SECTIONS_AFTER_STAGE_ONE`, only `sections`."""
        removed_sections = [name for name in SECTIONS_AFTER_STAGE_ONE if name not in sections]
        return self.model_copy(update=dict.fromkeys(removed_sections))

    def with_interchange_pooling(self) -> Self:
        """Return the study with its pooling defaulted to the position of the interchange.

        This applies if no other section reads the subspace, and either the position is a span or a
        region, or interchange chooses the layer.
        """
        if not self.interchange or self.subspace.pooling:
            return self
        if self.data or self.steering or self.manifold:
            return self
        position = self.interchange.position
        if isinstance(position, int):
            return self
        if position in POOLING_BY_POSITION and not self.has_interchange_layer_search:
            return self
        pooling = POOLING_BY_POSITION.get(position, "span")
        subspace = self.subspace.model_copy(update={"pooling": pooling})
        return self.model_copy(update={"subspace": subspace})

    def with_concept_scales(self) -> Self:
        """Return a copy with each concept's `scale` in `effect.scale`, where Stage 2 reads it."""
        scales = {name: spec.scale for name, spec in self.concepts.items() if spec.scale}
        effect = self.effect.model_copy(update={"scale": scales or None})
        return self.model_copy(update={"effect": effect})

    def list_input_files(self) -> tuple[Path, ...]:
        """Return every file that the study names."""
        paths = []
        text_file_paths = []
        for _, value in walk_dotted_keys(self):
            if isinstance(value, Path):
                paths.append(value)
            elif isinstance(value, PairsSpec) and value.pairs is None and not value.values:
                # Without a table, `negative` and `positive` are files with one text a line.
                text_file_paths += [Path(value.negative), Path(value.positive)]
        return tuple(paths + text_file_paths)
