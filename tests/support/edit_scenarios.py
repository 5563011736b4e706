"""Texts, subspaces and assertions that the tests of the default estimator share."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import planted

import causalab_concepts as cc
from causalab_concepts.study.demo import demo_tables

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CONCEPT_AXIS = planted.draw_orthonormal_axes(24, 2)[0]


@cache
def encode_texts(*texts, model=ENGLISH_MODEL):
    return cc.Encoder(model, progress=False).encode(texts)


@cache
def fit_respect_subspace():
    pairs = demo_tables()[0]
    return cc.fit_subspace(encode_texts(*pairs["negative"]), encode_texts(*pairs["positive"]))


@cache
def fit_planted_subspace():
    """Return a nearly exact subspace for `CONCEPT_AXIS`."""
    return planted.fit_planted_subspace(CONCEPT_AXIS, noise=0.03)


def assert_recovers_effect(estimate, true_effect, tolerance):
    assert estimate.ci_low < true_effect < estimate.ci_high
    assert abs(estimate.estimate - true_effect) < tolerance


@dataclass(frozen=True)
class WordConfoundedSample:
    """Activations that measure a concept with error, and omit the confounding words w0 to w9."""

    texts: list[str]
    activations: np.ndarray
    has_concept: np.ndarray
    confounder: np.ndarray


def simulate_word_confounding(rng, row_count, propensity):
    """`propensity` maps the confounder to the probability of the concept."""
    has_word = rng.random((row_count, 10)) < 0.4
    confounder = (has_word @ np.resize([1, -1], 10)) / 1.55
    has_concept = rng.random(row_count) < propensity(confounder)
    texts = []
    for row in has_word:
        words = [f"w{index}" for index in np.flatnonzero(row)]
        texts.append(" ".join(["a", *words]))
    activations = 0.35 * rng.normal(size=(row_count, 24)) + np.outer(has_concept, CONCEPT_AXIS)
    return WordConfoundedSample(texts, activations, has_concept, confounder)


def fit_subspace_with_texts(rng, pair_count):
    """Return a subspace for `CONCEPT_AXIS` whose edits change no word."""
    negative = simulate_word_confounding(rng, pair_count, propensity=np.zeros_like)
    positive_activations = negative.activations + CONCEPT_AXIS
    texts = (negative.texts, negative.texts)
    return cc.fit_subspace(negative.activations, positive_activations, texts=texts, splits=4)
