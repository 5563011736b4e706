"""Removes the directories of the user's machine from values that are written to shared files."""

import os
import re
from pathlib import Path
from typing import Any

# The directories of an absolute POSIX or Windows path inside a message. A URL does not match.
DIRECTORY_PATTERN = re.compile(
    r"""(?<![\w:/\\.~]) (?:[A-Za-z]:|\.{1,2})? [/\\]{1,2} (?=\S) (?:[^/\\\n'"]+ [/\\]+)+""",
    re.VERBOSE,
)


def redact_path(text: str) -> str:
    """Return the last component of `text` if it is the path of an existing file, else `text`."""
    # Unlike Path.exists, os.path.exists accepts any text.
    if len(Path(text).parts) > 1 and os.path.exists(text):  # noqa: PTH110
        return Path(text).resolve().name if text.endswith("..") else Path(text).name
    return text


def redact_model_name(name: str) -> str:
    """Return a hub name as it is, and only the last component of a model's directory."""
    return Path(name).name if Path(name).is_absolute() else redact_path(name)


def redact_config(value: Any) -> Any:
    """Return a copy of the JSON `value` with `redact_path` applied to each string."""
    if isinstance(value, dict):
        return {key: redact_config(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_config(item) for item in value]
    return redact_path(value) if isinstance(value, str) else value


def redact_error(error: Exception) -> str:
    """Return the message of `error` with each absolute path cut to its last component."""
    return DIRECTORY_PATTERN.sub("", str(error))
