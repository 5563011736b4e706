"""Pairs and an interchange task on a tiny GPT-2, shared by the interchange tests."""

import numpy as np
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc

PAIR_COUNT = 20
TEMPLATE = "the {word} quite {rest}"
NEGATIVE = [f"the bad quite {ending}" for ending in sample_sentences(PAIR_COUNT, 0, 5)]
POSITIVE = [f"the good quite {ending}" for ending in sample_sentences(PAIR_COUNT, 0, 5)]
RANDOM_BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(32, 3))).Q

# Every second positive text is one token longer than its negative text.
UNEQUAL_NEGATIVE = [f"{stem} bad today" for stem in sample_sentences(6)]
UNEQUAL_POSITIVE = [
    f"{stem} very good today" if index % 2 else f"{stem} good today"
    for index, stem in enumerate(sample_sentences(6))
]


def build_tiny_task(model=None, negative=NEGATIVE, answers=(" is", " are"), **options):
    """Return a task on texts that match `TEMPLATE`, by default with a new tiny GPT-2."""
    if model is None:
        model = build_model("gpt2")
    tokenizer = build_tokenizer("gpt2")
    return cc.InterchangeTask(model, negative, POSITIVE, *answers, tokenizer=tokenizer, **options)
