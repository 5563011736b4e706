"""The `model` section, and the models that score texts."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from causalab_concepts.core.pooling import LongTextPolicy
from causalab_concepts.pipeline.settings import HubModel, expand_model_name


class ModelConfig(HubModel):
    """The `model` section: the main model, where it runs, and how texts are presented to it."""

    device: str | dict[str, Any] | None = None
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    check_precision: bool = True
    remote: bool | Literal["local"] = False
    ray: bool | str = False
    workers: PositiveInt = 2
    max_length: Annotated[int, Field(ge=4)] | None = None
    long_texts: LongTextPolicy = "cut"
    chat_template: bool = False
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    prompt: str | None = None
    prompt_name: str | None = None
    batch_tokens: PositiveInt | None = None

    @property
    def has_reduced_precision(self) -> bool:
        return self.precision not in ("auto", "float32")

    @model_validator(mode="after")
    def _check_hardware_settings(self) -> Self:
        if self.remote:
            local_keys = ["device", "ray"]
            if self.has_reduced_precision:
                local_keys.append("precision")
            self.reject_keys(local_keys, "does not apply to a remote model")
        if not self.ray:
            self.reject_keys(["workers"], "needs `ray`")
        if not self.has_reduced_precision:
            self.reject_keys(["check_precision"], "needs a lower `precision`")
        return self

    @model_validator(mode="after")
    def _check_prompt_settings(self) -> Self:
        if self.chat_template:
            self.reject_keys(["prompt", "prompt_name"], "cannot go with `chat_template`")
        if self.prompt is not None:
            self.reject_keys(["prompt_name"], "cannot go with `prompt`")
        return self


class ScorerConfig(HubModel):
    """A classifier, or a language model, that gives each text a score."""

    name: str
    label: str | None = None


ScorerConfigs = dict[str, Annotated[ScorerConfig, BeforeValidator(expand_model_name)]]
