"""The base class of every section of a study file, and validation with readable errors."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError, model_validator
from pydantic_core import ErrorDetails

from causalab_concepts.core.config_paths import BASE_DIRECTORY_KEY
from causalab_concepts.errors import InputError, format_suggestion

MAX_QUOTED_VALUE_CHARACTERS = 60


class SpelledInt(int):
    """An integer from a study file, with its source text.

    A field that takes a name or a period receives the `spelling`, such as "010".
    """

    spelling: str


class SpelledFloat(float):
    """A float from a study file, with its source text, such as "1.10"."""

    spelling: str


def _accepts_numbers(annotation: object) -> bool:
    if annotation in (int, float, Any):
        return True
    return any(_accepts_numbers(argument) for argument in get_args(annotation))


def _resolve_spelled_numbers(value: object, accepts_numbers: bool) -> object:
    """Return `value` with each spelled number replaced by a built-in number or by its spelling."""
    if isinstance(value, SpelledInt):
        return int(value) if accepts_numbers else value.spelling
    if isinstance(value, SpelledFloat):
        # Adding zero gives a built-in float, and turns -0.0 into 0.0.
        return value + 0 if accepts_numbers else value.spelling
    if isinstance(value, list):
        return [_resolve_spelled_numbers(item, accepts_numbers) for item in value]
    if isinstance(value, dict) and accepts_numbers:
        return {key: _resolve_spelled_numbers(item, accepts_numbers) for key, item in value.items()}
    return value


class ConfigSection(BaseModel, coerce_numbers_to_str=True):
    """A section of a study file. It rejects an unknown key, and suggests the nearest valid one."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys_and_resolve_numbers(cls, raw_section: object) -> object:
        if raw_section is None:
            return {}
        if not isinstance(raw_section, dict):
            return raw_section
        fields = cls.model_fields
        resolved_section = {}
        for key, value in raw_section.items():
            if key not in fields:
                raise ValueError(f"unknown key {key!r}. {format_suggestion(key, fields)}")
            accepts_numbers = _accepts_numbers(fields[key].annotation)
            resolved_section[key] = _resolve_spelled_numbers(value, accepts_numbers)
        return resolved_section

    def find_non_default_keys(self, *keys: str) -> list[str]:
        """Return those of `keys` whose values differ from their defaults."""
        fields = type(self).model_fields
        defaults = {key: fields[key].get_default(call_default_factory=True) for key in keys}
        return [key for key, default in defaults.items() if getattr(self, key) != default]

    def reject_keys(self, keys: Iterable[str], reason: str, prefix: str = "") -> None:
        """Raise InputError if any of `keys`, which would have no effect, is not at its default.

        The message is the key, after its section's dotted `prefix`, followed by `reason`.
        """
        non_default_keys = self.find_non_default_keys(*keys)
        if non_default_keys:
            raise InputError(f"`{prefix}{non_default_keys[0]}` {reason}. Remove it.")


def normalize_name_list(names: str | list[str] | None) -> list[str]:
    """Return the distinct names in a setting that takes one name, a list of names, or None."""
    if isinstance(names, str):
        return [names]
    return list(dict.fromkeys(names or ()))


def _describe_error_location(details: ErrorDetails, raw_config: object) -> str:
    """Return the dotted key of a validation error, followed by its value if it has one."""
    value = raw_config
    keys = []
    for key in details["loc"]:
        # `loc` also holds pydantic's names for the branches of a union, which are not keys.
        if isinstance(value, Mapping) and (key in value or details["type"] == "missing"):
            value = value.get(key)
            keys.append(str(key))
    dotted_key = ".".join(keys) or "the study"
    if value is None or isinstance(value, Mapping):
        return dotted_key
    return f"{dotted_key} is {str(value)[:MAX_QUOTED_VALUE_CHARACTERS]!r}"


def _format_validation_error(error: ValidationError, raw_config: object) -> str:
    """Return one line for each invalid key, with the distinct constraints that it fails."""
    messages_by_location: dict[str, list[str]] = {}
    for details in error.errors():
        location = _describe_error_location(details, raw_config)
        message = details["msg"].removeprefix("Value error, ")
        message = message.replace("Field required", "is required")
        messages = messages_by_location.setdefault(location, [])
        if message not in messages:
            messages.append(message)
    return "\n".join(
        f"{location}: {'; or '.join(messages)}"
        for location, messages in messages_by_location.items()
    )


def validate_config[Config: BaseModel](
    config_class: type[Config], raw_config: object, base_directory: Path
) -> Config:
    """Return `raw_config` as a `config_class`, with its paths relative to `base_directory`."""
    try:
        return config_class.model_validate(raw_config, context={BASE_DIRECTORY_KEY: base_directory})
    except ValidationError as error:
        raise InputError(_format_validation_error(error, raw_config)) from None
