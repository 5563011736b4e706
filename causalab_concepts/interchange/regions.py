"""Named character ranges of a pair's texts, at which to swap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from causalab_concepts.core.pooling import POOLING_BY_POSITION
from causalab_concepts.data.spans import Span, find_phrase_span
from causalab_concepts.data.template_regions import find_template_regions
from causalab_concepts.errors import InputError

BUILTIN_POSITIONS = tuple(map(str, POOLING_BY_POSITION))
EMPTY_SPAN = (0, 0)

# For each region's name, a phrase or a span in each negative text, and in each positive text.
RegionLocations = Mapping[str, tuple[Sequence[Span | str], Sequence[Span | str]]]


def _resolve_span(region_name: str, location: Span | str, text: str) -> Span:
    """Return the character range of a span or a phrase. A blank phrase gives an empty range."""
    if not isinstance(location, str):
        return int(location[0]), int(location[1])
    phrase = location.strip()
    if not phrase:
        return EMPTY_SPAN
    span = find_phrase_span(phrase, text)
    if span is None:
        raise InputError(
            f"The {region_name} phrase {location[:40]!r} must occur exactly once in "
            f"{text[:80]!r}. Correct it, or add a word to make it unique."
        )
    return span


def _resolve_region_spans(
    region_name: str, locations_by_side: Sequence[Sequence[Span | str]], texts: Sequence[str]
) -> list[Span]:
    """Return a region's character range in each of the negative, then the positive, `texts`."""
    if region_name in BUILTIN_POSITIONS:
        raise InputError(
            f"A name in `regions` must differ from {', '.join(BUILTIN_POSITIONS)}, got "
            f"{region_name!r}. Rename it."
        )
    pair_count = len(texts) // 2
    side_lengths = [len(locations) for locations in locations_by_side]
    if side_lengths != [pair_count, pair_count]:
        raise InputError(
            f"Region {region_name!r} needs a phrase or a span for each text of both sides, "
            f"{pair_count} a side, got {side_lengths}."
        )
    negative_locations, positive_locations = locations_by_side
    locations = [*negative_locations, *positive_locations]
    return [
        _resolve_span(region_name, location, text)
        for location, text in zip(locations, texts, strict=True)
    ]


@dataclass(frozen=True)
class Regions:
    """The character range of each region in `texts`: the negative texts, then the positive ones."""

    texts: Sequence[str]
    spans: dict[str, list[Span]]

    @classmethod
    def from_texts(
        cls, texts: Sequence[str], template: str | None, locations: RegionLocations | None
    ) -> Regions:
        """Return the regions that `template` matches and those that `locations` lists."""
        spans: dict[str, list[Span]] = {}
        if template:
            for name, region_spans in find_template_regions(template, texts).items():
                # A template's fixed word can be "last", which is a position already.
                unique_name = f"{name}'" if name in BUILTIN_POSITIONS else name
                spans[unique_name] = region_spans
        for name, locations_by_side in (locations or {}).items():
            spans[name] = _resolve_region_spans(name, locations_by_side, texts)
        return cls(texts, spans)

    def get_swap_spans(self, name: str, whole_region: bool) -> list[Span]:
        """Return the region's range in each text, stripped of spaces, or its last character."""
        swap_spans = []
        for text, (start, stop) in zip(self.texts, self.spans[name], strict=True):
            phrase = text[start:stop]
            if not phrase.strip():
                raise InputError(f"The region {name} is empty in {text[:80]!r}. Choose another.")
            stripped_stop = start + len(phrase.rstrip())
            length = len(phrase.strip()) if whole_region else 1
            swap_spans.append((stripped_stop - length, stripped_stop))
        return swap_spans

    def list_informative_names(self) -> list[str]:
        """Return the regions that every text has, from the first at which some pair differs."""
        pair_count = len(self.texts) // 2
        names = []
        for name, spans in self.spans.items():
            prefixes = []
            phrases = []
            for text, (start, stop) in zip(self.texts, spans, strict=True):
                prefixes.append(text[:stop])
                phrases.append(text[start:stop].strip())
            has_differing_pair = prefixes[:pair_count] != prefixes[pair_count:]
            if has_differing_pair and all(phrases):
                names.append(name)
        return names
