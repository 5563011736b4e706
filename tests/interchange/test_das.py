"""Distributed alignment search on a tiny model. test_gpt2.py compares it with other methods."""

import pytest
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc


def test_das_without_answers_learns_the_axis_that_determines_the_final_state():
    negative = [f"{stem} bad" for stem in sample_sentences(40)]
    positive = [f"{stem} good" for stem in sample_sentences(40)]
    task = cc.InterchangeTask(
        build_model("bert"), negative, positive, tokenizer=build_tokenizer("bert"), position="all"
    )
    activations = task.activations([2])
    options = {"task": task, "steps": 40}
    trained = cc.fit_subspace(*activations, method="das", options=options, splits=2)
    assert trained.basis[:, 0] @ cc.fit_subspace(*activations).basis[:, 0] > 0.9
    assert all(parameter.grad is None for parameter in task.network.model.parameters())
    with pytest.raises(cc.InputError, match="InterchangeTask"):
        cc.fit_subspace(*activations, method="das")
