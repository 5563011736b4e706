"""Pairs from CausalGym's templates (Arora, Jurafsky and Potts, 2024), with their regions."""

import json
import re
from dataclasses import dataclass

import numpy as np

import causalab_concepts as cc

PREFIX = "<|endoftext|>"
MAX_DRAW_ATTEMPTS = 20


@dataclass(frozen=True)
class TemplatePair:
    """A minimal pair. Each side is a list with the text of each region of the template."""

    negative_regions: list
    positive_regions: list
    negative_answer: str
    positive_answer: str


def load_task_specs(data_directory):
    """Return the template, variables and labels of each task, by its name."""
    return json.loads((data_directory / "causalgym" / "syntaxgym.json").read_text())


def fill_region(region, spec, group_indices, rng):
    """Return the negative and the positive text of one template region.

    Variables named a.b and a.c share one index, which is stored under "a" in `group_indices`.
    """
    match = re.search(r"\{(.+)\}", region)
    if not match:
        return [region, region]
    placeholder = match[0]
    variable = match[1]
    options = spec["variables"][variable]
    if isinstance(options, dict):
        return [region.replace(placeholder, rng.choice(options[label])) for label in spec["labels"]]
    group = variable.partition(".")[0]
    index = group_indices.setdefault(group, rng.integers(len(options)))
    text = region.replace(placeholder, options[index])
    return [text, text]


def draw_pair(spec, rng):
    regions = [region for region in re.split(r"( ?\{.+?\})", spec["templates"][0]) if region]
    group_indices = {}
    negative_regions = []
    positive_regions = []
    for region in regions:
        negative_text, positive_text = fill_region(region, spec, group_indices, rng)
        negative_regions.append(negative_text)
        positive_regions.append(positive_text)
    separator = " " if spec["result_prepend_space"] else ""
    negative_options, positive_options = spec["labels"].values()
    negative_answer = separator + rng.choice(negative_options)
    positive_answer = separator + rng.choice(positive_options)
    return TemplatePair(negative_regions, positive_regions, negative_answer, positive_answer)


def draw_held_out_pair(spec, train_texts, rng):
    """Return a pair whose negative text is not in `train_texts`, or any pair if none is drawn."""
    fallback = draw_pair(spec, rng)
    for _ in range(MAX_DRAW_ATTEMPTS):
        pair = draw_pair(spec, rng)
        if "".join(pair.negative_regions) not in train_texts:
            return pair
    return fallback


def sample_train_and_test_pairs(spec, train_count=200, test_count=50, seed=0):
    """Return training and test pairs. As far as the template allows, they share no text."""
    rng = np.random.default_rng(seed)
    train_pairs = [draw_pair(spec, rng) for _ in range(train_count)]
    train_texts = {"".join(pair.negative_regions) for pair in train_pairs}
    test_pairs = [draw_held_out_pair(spec, train_texts, rng) for _ in range(test_count)]
    return train_pairs, test_pairs


def get_region_span(regions, index):
    """Return the start and end offsets, in characters, of `regions[index]` in the prefixed text."""
    start = len(PREFIX + "".join(regions[:index]))
    return start, start + len(regions[index])


def build_task(network, pairs):
    """Return an `InterchangeTask` whose regions are named by their index in the template."""
    spans = {}
    for index in range(len(pairs[0].negative_regions)):
        negative_spans = [get_region_span(pair.negative_regions, index) for pair in pairs]
        positive_spans = [get_region_span(pair.positive_regions, index) for pair in pairs]
        spans[str(index)] = (negative_spans, positive_spans)
    return cc.InterchangeTask(
        network,
        [PREFIX + "".join(pair.negative_regions) for pair in pairs],
        [PREFIX + "".join(pair.positive_regions) for pair in pairs],
        [pair.negative_answer for pair in pairs],
        [pair.positive_answer for pair in pairs],
        regions=spans,
    )
