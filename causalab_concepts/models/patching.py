"""Context managers that change an attribute or a mapping temporarily."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager


@contextmanager
def override_attribute(target: object, name: str, value: object) -> Iterator[None]:
    """Set the attribute `name` of `target` to `value`, and restore it on exit."""
    is_inherited = name not in vars(target)
    original = vars(target).get(name)
    setattr(target, name, value)
    try:
        yield
    finally:
        if is_inherited:
            delattr(target, name)
        else:
            setattr(target, name, original)


@contextmanager
def override_entries[V](
    mapping: MutableMapping[str, V], entries: Mapping[str, V], clear: bool = False
) -> Iterator[None]:
    """Add `entries` to `mapping`, such as `os.environ`, and restore all its entries on exit.

    With `clear`, the other entries are removed for the duration of the block.
    """
    original = dict(mapping)
    try:
        if clear:
            mapping.clear()
        mapping.update(entries)
        yield
    finally:
        for key in mapping.keys() - original.keys():
            del mapping[key]
        mapping.update(original)
