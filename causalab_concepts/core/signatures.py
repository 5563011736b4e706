"""Signatures of functions from other libraries and from users."""

import inspect
from annotationlib import Format
from collections.abc import Callable


def get_signature(function: Callable[..., object]) -> inspect.Signature:
    """Return the signature of `function`, even if it annotates with a TYPE_CHECKING import."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
