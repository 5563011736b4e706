"""Pairs for a concept with many values, from labelled or templated texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalab_concepts.data.spans import Span
from causalab_concepts.errors import InputError

PAIRING_ROUNDS = 3


@dataclass(frozen=True)
class ValuedTexts:
    """The n texts of a concept, with (n,) `codes` that index `values`, and any value spans."""

    texts: list[str]
    codes: np.ndarray
    values: list[str]
    spans: list[Span] | None = None


def pair_values(
    labels: ArrayLike, contexts: ArrayLike | None = None, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays of row indices, which pair texts of one context and different values.

    Texts are paired at random, three times over. Without `contexts` (a template, or the original
    that was edited), the pairs are not minimal, and the verdict will say so.

    Args:
        labels: (n,) each text's value.
        contexts: (n,) what each text is apart from its value.

    Returns:
        The (m,) rows of the pairs' first texts, and those of their second.

    Examples:
        >>> first, second = cc.pair_values(["May", "June", "May", "June"], [0, 0, 1, 1])
        >>> bool((first // 2 == second // 2).all() and (first % 2 != second % 2).all())
        True
    """
    value_codes = pd.factorize(np.asarray(labels, object))[0]
    context_codes = np.zeros(len(value_codes))
    if contexts is not None:
        context_codes = pd.factorize(np.asarray(contexts))[0]
    if len(context_codes) != len(value_codes):
        raise InputError(
            f"`contexts` must have an entry for each of the {len(value_codes)} `labels`, got "
            f"{len(context_codes)}."
        )
    for name, codes in (("labels", value_codes), ("contexts", context_codes)):
        if codes.min() < 0:
            raise InputError(
                f"`{name}` is missing at index {codes.argmin()}. Give one for every text."
            )

    rng = np.random.default_rng(seed)
    index_pairs = [
        _draw_index_pairs(value_codes, context_codes, rng) for _ in range(PAIRING_ROUNDS)
    ]
    distinct_pairs = np.unique(np.vstack(index_pairs), axis=0)
    return distinct_pairs[:, 0], distinct_pairs[:, 1]


def _draw_index_pairs(
    value_codes: np.ndarray, context_codes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (m, 2) sorted row indices: a random matching in each context, less equal values."""
    order = np.lexsort((rng.random(len(value_codes)), context_codes))
    sorted_contexts = context_codes[order]
    rank_in_context = np.arange(len(order)) - np.searchsorted(sorted_contexts, sorted_contexts)
    starts_pair = (rank_in_context[:-1] % 2 == 0) & (rank_in_context[1:] > 0)
    index_pairs = np.column_stack([order[:-1], order[1:]])[starts_pair]
    values_differ = value_codes[index_pairs[:, 0]] != value_codes[index_pairs[:, 1]]
    return np.sort(index_pairs[values_differ], axis=1)


def fill_templates(templates: Sequence[str], values: Sequence[str]) -> pd.DataFrame:
    """Return each template with each value in place of its {}: text, value and context.

    Args:
        templates: Texts that each hold one {}.
        values: The concept's values, such as the months.

    Returns:
        A row for each template and value. `context` tells the templates apart.

    Examples:
        >>> cc.fill_templates(["It was in {},"], ["May", "June"])["text"].tolist()
        ['It was in May,', 'It was in June,']
    """
    for template in templates:
        if template.count("{}") != 1:
            raise InputError(f"The template {template!r} must hold {{}} once, for the value.")
    rows = [
        (template.replace("{}", value), value, template)
        for template, value in product(templates, values)
    ]
    return pd.DataFrame(rows, columns=["text", "value", "context"])


def compute_value_spans(templates: Sequence[str], values: Sequence[str]) -> list[Span]:
    """Return the value's span in each text of `fill_templates`, once that text is stripped."""
    spans = []
    for template in templates:
        start = template.lstrip().index("{}")
        spans += [(start, start + len(value)) for value in values]
    return spans
