"""Pairs from templates with [negative|positive] edits and {slots}."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod

import pandas as pd

from causalab_concepts.errors import InputError, require_choice

EDIT = re.compile(r"\[(?P<negative>[^\[\]|]*)\|(?P<positive>[^\[\]|]*)\]")
SLOT = re.compile(r"\{(\w+)\}")
MAX_PAIRS = 100_000


def template_pairs(templates: Iterable[str], slots: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Return a pair for every filling of templates such as "[Send|Please send] the {thing}.".

    Args:
        templates: Each has one or more edits, written [negative|positive], and any {slots}.
        slots: The words for each slot.

    Returns:
        A row for each pair, with `negative`, `positive` and `template`.

    Examples:
        >>> pairs = cc.template_pairs(["[Send|Please send] the {x}."], {"x": ["form", "bill"]})
        >>> pairs["positive"].tolist()
        ['Please send the form.', 'Please send the bill.']
    """
    rows: list[list[str]] = []
    for template in templates:
        if not EDIT.search(template):
            raise InputError(
                f"The template {template!r} needs an edit, written [negative|positive]."
            )
        slot_names = list(dict.fromkeys(SLOT.findall(template)))
        for name in slot_names:
            require_choice("slot", name, slots)
        slot_choices = [slots[name] for name in slot_names]
        pair_count = len(rows) + prod(map(len, slot_choices))
        if pair_count > MAX_PAIRS:
            raise InputError(
                f"`templates` and `slots` make over {MAX_PAIRS:,} pairs (at least {pair_count:,}). "
                "Use fewer fillings."
            )
        negative_template = EDIT.sub(r"\g<negative>", template)
        positive_template = EDIT.sub(r"\g<positive>", template)
        for filling in product(*slot_choices):
            word_by_slot = dict(zip(slot_names, filling, strict=True))
            negative = _fill_slots(negative_template, word_by_slot)
            positive = _fill_slots(positive_template, word_by_slot)
            rows.append([negative, positive, template])
    return pd.DataFrame(rows, columns=["negative", "positive", "template"])


def _fill_slots(template: str, word_by_slot: Mapping[str, str]) -> str:
    """Return `template` with its slots filled, and with single spaces between words."""
    text = SLOT.sub(lambda slot: word_by_slot[slot[1]], template)
    return " ".join(text.split())
