"""The record of which model, site and pooling produced some activations."""

import hashlib
from typing import Any

from pydantic import BaseModel, Field, field_serializer

from causalab_concepts.core.pooling import Pooling
from causalab_concepts.core.redaction import redact_model_name
from causalab_concepts.core.sites import RESIDUAL_STREAM, Component, Layer, Site
from causalab_concepts.errors import InputError

# The tolerance on `WeightFingerprint.size`. Rounding to bfloat16 changes it by a tenth of this.
MAX_LOG_NORM_DIFFERENCE = 0.05
# The fields of ModelIdentity that must be equal for two sets of activations to be comparable.
COMPARED_FIELDS = (
    "layers",
    "pooling",
    "normalize",
    "chat_template",
    "component",
    "head",
    "projected",
)


class WeightFingerprint(BaseModel, frozen=True):
    """Identifies a model's weights at any precision. The field names are stored keys.

    Attributes:
        signs: A digest of the signs of sampled weights, and of the active adapters.
        size: A sum of the weights' log norms.
    """

    signs: str
    size: float

    def matches(self, other: WeightFingerprint) -> bool:
        """Return whether `other` describes the same weights, up to rounding."""
        return self.signs == other.signs and abs(self.size - other.size) < MAX_LOG_NORM_DIFFERENCE


def compute_name_digest(model: str, revision: str | None) -> str:
    """Return the substitute for the weight digest of a remote model, whose weights are unknown."""
    return hashlib.sha256(f"{model}@{revision}".encode()).hexdigest()[:16]


def _is_none(value: object) -> bool:
    return value is None


def _are_known_and_different(first: str | None, second: str | None) -> bool:
    return first is not None and second is not None and first != second


class ModelIdentity(BaseModel, frozen=True):
    """The model and site of some activations. The field names are stored keys.

    The fields from `prompt` on are saved only where they apply.

    Attributes:
        weights: A digest of the weights, or of the name of a remote model.
        pooling: None for precomputed embeddings, of which nothing else is known.
        sketch: Identifies the model whatever name, directory or precision it was loaded with.
            Files in format 1 and remote models have none, and are compared by `weights`.
        tokenizer: A digest of how texts become tokens.
        projected: Whether the activations are the output of a sentence model's dense head.
        prompt: The prefix of each text, where it overrides the model's default.
        chat_template_kwargs: The template's variables, with the default that disables reasoning.
        chat_date: The fixed date that the template printed.
        chat_digest: A digest of the text that the template renders around a message. Older files
            have none.
        chat_is_default: Whether these activations are those of the template with no variables, on
            any day. This is assumed for activations that have no `chat_digest`.
        post_norm: Whether the model normalises the component before it adds it to the stream.
    """

    model: str
    revision: str | None
    dtype: str
    weights: str
    layers: tuple[Layer, ...]
    pooling: Pooling | None
    normalize: bool
    chat_template: bool
    component: Component = RESIDUAL_STREAM
    head: int | None = None
    sketch: WeightFingerprint | None = None
    tokenizer: str | None = None
    projected: bool = False
    prompt: str | None = Field(default=None, exclude_if=_is_none)
    chat_template_kwargs: dict[str, Any] | None = Field(default=None, exclude_if=_is_none)
    chat_date: str | None = Field(default=None, exclude_if=_is_none)
    chat_digest: str | None = Field(default=None, exclude_if=_is_none)
    chat_is_default: bool | None = Field(default=None, exclude_if=_is_none)
    post_norm: bool | None = Field(default=None, exclude_if=_is_none)

    def __eq__(self, other: object) -> bool:
        """Compare as saved, so that the directory that holds a model makes no difference."""
        if not isinstance(other, ModelIdentity):
            return NotImplemented
        return self.model_dump(mode="json") == other.model_dump(mode="json")

    def __hash__(self) -> int:
        # The generated hash would fail on `chat_template_kwargs`, which is a dict.
        return hash((self.weights, self.layers, self.pooling, self.chat_digest))

    def __str__(self) -> str:
        if self.pooling is None:
            return self.model
        layer_list = ", ".join(map(str, self.layers))
        phrases = [
            redact_model_name(self.model),
            f"layer {layer_list}",
            self.sites[0].part,
            f"{self.pooling} pooling",
        ]
        return ", ".join(phrase for phrase in phrases if phrase)

    @field_serializer("model", when_used="json")
    def _serialize_model_name(self, model: str) -> str:
        return redact_model_name(model)

    @property
    def sites(self) -> list[Site]:
        """The site at each of the `layers`."""
        return [Site(layer, self.component, self.head) for layer in self.layers]

    @property
    def _is_identified_by_name(self) -> bool:
        return self.weights == compute_name_digest(self.model, self.revision)

    def with_layers(self, *layers: Layer) -> ModelIdentity:
        """Return a copy that describes `layers` of the same model."""
        return self.model_copy(update={"layers": layers})

    def get_editable_site(self) -> Site:
        """Return the single site of these activations, or raise if it allows no intervention."""
        if self.pooling is None:
            raise InputError("Embeddings from a file have no model to edit. Use an Encoder.")
        if self.projected:
            raise InputError("A dense head's output cannot be edited. Choose one of the `layers`.")
        if len(self.layers) != 1:
            raise InputError(
                f"`layers` must hold one layer for an intervention, got {list(self.layers)}. "
                "Fit the subspace at one layer, or fit one for each layer."
            )
        return self.sites[0]

    def has_same_model(self, other: ModelIdentity) -> bool:
        """Return whether `other` has the same weights and adapters, by the best shared record."""
        if self.sketch and other.sketch:
            return self.sketch.matches(other.sketch)
        if self._is_identified_by_name or other._is_identified_by_name:
            revisions_differ = _are_known_and_different(self.revision, other.revision)
            return self.model == other.model and not revisions_differ
        return self.weights == other.weights

    def _has_same_chat_rendering(self, other: ModelIdentity) -> bool:
        if self.chat_digest and other.chat_digest:
            return self.chat_digest == other.chat_digest
        return self.chat_is_default is not False and other.chat_is_default is not False

    def describe_differences(self, other: ModelIdentity) -> list[str]:
        """Return a phrase for each difference that makes `other` incomparable with this source."""
        differences = []
        for name in COMPARED_FIELDS:
            expected = getattr(self, name)
            actual = getattr(other, name)
            if actual != expected:
                differences.append(f"{name} {actual} instead of {expected}")
        if _are_known_and_different(self.tokenizer, other.tokenizer):
            differences.append("another tokenizer or prompt")
        if self.chat_template and other.chat_template and not self._has_same_chat_rendering(other):
            differences.append(
                "a chat template that renders another text, with `chat_template_kwargs` "
                f"{other.chat_template_kwargs or {}} and date {other.chat_date} instead of "
                f"{self.chat_template_kwargs or {}} and {self.chat_date}"
            )
        if not self.has_same_model(other):
            differences.append(
                f"model {other.model} instead of {self.model}, with other weights or adapters"
            )
        return differences


def require_same_source(
    expected: ModelIdentity | None, actual: ModelIdentity | None, subject: str
) -> None:
    """Raise InputError if both sources are known and differ.

    `subject` is the plural noun phrase that opens the message, such as "The subspaces".
    """
    if expected is None or actual is None:
        return
    differences = expected.describe_differences(actual)
    if differences:
        raise InputError(
            f"{subject} do not match: {'; '.join(differences)}. "
            "Encode all texts with the same model and settings."
        )
