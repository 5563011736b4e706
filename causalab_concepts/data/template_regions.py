"""The character spans of a template's fields and literals, in texts that fit it."""

import re
from collections.abc import Sequence
from itertools import chain, pairwise

from causalab_concepts.data.spans import Span
from causalab_concepts.errors import InputError


def find_template_regions(template: str, texts: Sequence[str]) -> dict[str, list[Span]]:
    """Return each region's span in each text. A region is a {field}, or the text between fields."""
    segments = re.split(r"\{(.*?)\}", template)  # literal, field, literal, ..., literal
    literals = segments[::2]
    _validate_template(template, literals, field_names=segments[1::2])
    region_names = _name_regions(segments)
    regions: dict[str, list[Span]] = {}
    for text in texts:
        field_spans = _match_fields_uniquely(template, literals, text)
        boundaries = [0, *chain.from_iterable(field_spans), len(text)]
        for name, span in zip(region_names, pairwise(boundaries), strict=True):
            if name:
                regions.setdefault(name, []).append(span)
    return regions


def _validate_template(template: str, literals: list[str], field_names: list[str]) -> None:
    if not field_names:
        raise InputError(f"`template` needs at least one {{field}}, got {template!r}.")
    if "" in field_names or len(set(field_names)) < len(field_names):
        raise InputError(f"`template` needs {{fields}} with different names, got {template!r}.")
    if "" in literals[1:-1]:
        raise InputError(f"`template` needs text between its {{fields}}, got {template!r}.")


def _name_regions(segments: list[str]) -> list[str]:
    """Return each segment's stripped text. A literal gains primes (') until its name is unique."""
    used_names = set(segments[1::2])
    names = []
    for index, segment in enumerate(segments):
        name = segment.strip()
        is_literal = index % 2 == 0
        while is_literal and name and name in used_names:
            name += "'"
        used_names.add(name)
        names.append(name)
    return names


def _match_fields_uniquely(template: str, literals: list[str], text: str) -> list[Span]:
    """Return the fields' spans, which must be the same from the left as from the right."""
    leftmost_spans = _match_fields_leftmost(literals, text)
    if leftmost_spans is None:
        raise InputError(f"{text[:80]!r} does not fit the template {template!r}.")
    reversed_literals = [literal[::-1] for literal in reversed(literals)]
    reversed_spans = _match_fields_leftmost(reversed_literals, text[::-1]) or []
    length = len(text)
    rightmost_spans = [(length - stop, length - start) for start, stop in reversed(reversed_spans)]
    if leftmost_spans != rightmost_spans:
        raise InputError(
            f"{text[:80]!r} fits the template in more than one way. Name its `regions` instead."
        )
    return leftmost_spans


def _match_fields_leftmost(literals: Sequence[str], text: str) -> list[Span] | None:
    """Return the spans between the earliest matches of `literals`, or None if there is no match."""
    if not (text.startswith(literals[0]) and text.endswith(literals[-1])):
        return None
    start = len(literals[0])
    end = len(text) - len(literals[-1])
    spans = []
    for literal in literals[1:-1]:
        stop = text.find(literal, start, end)
        if stop < 0:
            return None
        spans.append((start, stop))
        start = stop + len(literal)
    if start > end:
        return None
    return [*spans, (start, end)]
