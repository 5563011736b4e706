"""The package's exceptions, and helpers that build their messages."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

MAX_LISTED_OPTIONS = 30
MAX_OPTION_CHARACTERS = 40
MIN_SUGGESTION_SIMILARITY = 0.4  # difflib's similarity ratio, from 0 to 1
UNPRINTABLE_PATTERN = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"


class InputError(ValueError):
    """The input is invalid. The message names the cause and the remedy (exit status 2).

    Examples:
        >>> cc.fit_subspace(negative[:3], positive[:3])
        Traceback (most recent call last):
        causalab_concepts.errors.InputError: ...
    """


class Refused(RuntimeError):
    """A gate stopped the analysis (exit status 3). A study attaches its partial `results`.

    Examples:
        >>> issubclass(cc.NoSubspaceError, cc.Refused), issubclass(cc.OverlapError, cc.Refused)
        (True, True)
    """

    results: Any = None


class NoSubspaceError(Refused):
    """Stage 1's verdict is `none`.

    Examples:
        >>> cc.shift(cc.fit_subspace(states[:60], states[60:120]))  # unrelated texts
        Traceback (most recent call last):
        causalab_concepts.errors.NoSubspaceError: ...
    """


class OverlapError(Refused):
    """Overlap fails: the controls leave too little variance in the concept to estimate an effect.

    Examples:
        >>> cc.estimate_effect(y, states, praise, covariates=praise.decompose(states)[0])
        Traceback (most recent call last):
        causalab_concepts.errors.OverlapError: ...
    """


def format_suggestion(value: object, options: Iterable[object]) -> str:
    """Return a message that names the option most similar to `value`, and lists the options."""
    names = [str(option) for option in options]
    listing = ", ".join(name[:MAX_OPTION_CHARACTERS] for name in names[:MAX_LISTED_OPTIONS])
    names_by_lowercase = {name.lower(): name for name in names}
    matches = get_close_matches(
        str(value).lower(), names_by_lowercase, n=1, cutoff=MIN_SUGGESTION_SIMILARITY
    )
    if not matches:
        return f"Available: {listing}."
    return f"Did you mean {names_by_lowercase[matches[0]]!r}? Available: {listing}."


def require_choice(name: str, value: object, options: Iterable[object]) -> None:
    """Raise InputError unless `value`, of the parameter called `name`, is one of `options`."""
    options = list(options)
    if value not in options:
        raise InputError(f"Unknown {name} {value!r}. {format_suggestion(value, options)}")


@contextmanager
def prefix_input_errors(prefix: str) -> Iterator[None]:
    """Put `prefix`, such as a concept's name, before the message of an InputError in the block."""
    try:
        yield
    except InputError as error:
        message = f"{prefix}: {error}" if prefix else str(error)
        raise InputError(message) from error


def replace_unprintable_characters(text: object) -> str:
    """Return `text` with U+FFFD for each terminal control character and each that XML forbids."""
    return re.sub(UNPRINTABLE_PATTERN, "\ufffd", str(text))
