"""The `manifold` section."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from causalab_concepts.pipeline.settings import CurveConfig

Geometry = Literal["linear", "spline", "density", "pullback"]


class ManifoldConfig(CurveConfig):
    """The `manifold` section: a concept's curve, and the paths along it that are scored."""

    concept: str | None = None
    answers: list[str] | None = None
    endpoints: list[tuple[str, str]] | None = None
    geometries: list[Geometry] = Field(default=["linear", "spline", "density"], min_length=1)
    steps: Annotated[int, Field(ge=3, le=500)] = 20
    prompts: PositiveInt = 8
