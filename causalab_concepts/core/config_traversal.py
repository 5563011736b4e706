"""Pre-order traversal of nested pydantic models, dicts and lists."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel

KeyPath = tuple[Any, ...]  # the field names, dict keys and list indices that lead to a value


def _get_children(value: object) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, BaseModel | dict):
        return dict(value).items()
    return ()


def walk_key_paths(value: object, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield `value` and everything nested in it, each after its key path."""
    yield key_path, value
    for key, child in _get_children(value):
        yield from walk_key_paths(child, (*key_path, key))


def walk_dotted_keys(value: object, root_key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield `value` and everything nested in it, each after a key such as "data.covariates.0"."""
    root_path = (root_key,) if root_key else ()
    for key_path, nested_value in walk_key_paths(value, root_path):
        yield ".".join(map(str, key_path)), nested_value
