"""A validated study."""

from typing import Self

from pydantic import model_validator

from causalab_concepts.study.constraints import check_study_constraints, resolve_section_concepts
from causalab_concepts.study.schema import StudySchema


class StudyConfig(StudySchema):
    """A study whose sections are consistent, and in which every key that is set has an effect."""

    @model_validator(mode="after")
    def _check_sections_together(self) -> Self:
        resolve_section_concepts(self)
        check_study_constraints(self)
        return self
