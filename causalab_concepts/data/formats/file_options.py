"""The settings that say how a file is read."""

import codecs
import io
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import field_validator

from causalab_concepts.core.config_base import ConfigSection, validate_config
from causalab_concepts.errors import InputError

DEFAULT_ENCODING = "utf-8-sig"


class FileOptions(ConfigSection):
    """The properties of a file that cannot be detected from its content."""

    # Error messages put this before the name of a setting.
    setting_prefix: ClassVar[str] = ""

    sheet: str | None = None
    encoding: str = DEFAULT_ENCODING
    decimal: Literal[".", ","] | None = None

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, encoding: str) -> str:
        try:
            codec_name = codecs.lookup(encoding).name
            io.TextIOWrapper(io.BytesIO(), codec_name)  # rejects binary codecs such as hex
        except LookupError as error:
            reason = str(error).partition(";")[0]
            raise ValueError(f"{reason}; try utf-8, cp1252 or utf-16") from error
        return codec_name

    @property
    def explicit_encoding(self) -> str | None:
        """The encoding that the user set, which overrides one that the file declares."""
        return None if self.encoding == DEFAULT_ENCODING else self.encoding


class FixedOptions(FileOptions):
    """The defaults, for a file that is read outside a study and so has no settings."""


class CommandOptions(FileOptions):
    """The options of a file that is named on the command line."""

    setting_prefix: ClassVar[str] = "--"


def build_command_options(encoding: str | None) -> CommandOptions:
    return validate_config(CommandOptions, {"encoding": encoding} if encoding else {}, Path())


def build_encoding_error(
    file_name: str, encoding: str, cause: object, options: FileOptions
) -> InputError:
    """Return the error for undecodable bytes."""
    remedy = "Save it as UTF-8"
    if not isinstance(options, FixedOptions):
        remedy += f", or set `{options.setting_prefix}encoding` (such as cp1252, gbk or utf-16)"
    shown_encoding = encoding.removesuffix("-sig")
    return InputError(f"{file_name} is not {shown_encoding} text ({cause}). {remedy}.")


def build_damaged_file_error(file_name: str, cause: Exception) -> InputError:
    """Return the error for a file that its parser rejects."""
    return InputError(f"Cannot read {file_name}: {cause}. Save the file again.")
