"""A sweep's scores follow their definitions."""

import numpy as np
import pytest
from interchange_tasks import NEGATIVE, PAIR_COUNT, build_tiny_task
from tiny import build_model

import causalab_concepts as cc
from causalab_concepts.interchange.swaps import Swap


def compute_mean_clean_gap(task):
    negative_values, positive_values = task.run([])[0]
    return (positive_values - negative_values).mean()


def test_the_log_odds_ratio_and_the_selectivity_follow_their_definitions():
    model = build_model("gpt2")
    task = build_tiny_task(model)
    # Swapping the last block's whole state gives the source's output.
    (cell,) = cc.interchange_sweep(task, [2], method="full")
    assert cell.log_odds_ratio == pytest.approx(compute_mean_clean_gap(task), abs=1e-5)
    (controlled_cell,) = cc.interchange_sweep(task, [2], method="full", control=True)
    control_task = build_tiny_task(model, answers=(" dog", " give"))
    expected = cell.log_odds_ratio - compute_mean_clean_gap(control_task)
    assert controlled_cell.selectivity == pytest.approx(expected, abs=1e-5)


def test_training_pairs_may_all_share_a_text_when_other_pairs_are_scored():
    model = build_model("gpt2")
    training_task = build_tiny_task(model, negative=NEGATIVE[:1] * PAIR_COUNT)
    test_task = build_tiny_task(model)
    (cell,) = cc.interchange_sweep(training_task, [1], method="mean_difference", test=test_task)

    negative, positive = training_task.activations([1])
    mean_difference = np.subtract(negative, positive).mean(axis=0)
    axis = mean_difference / np.linalg.norm(mean_difference)
    clean_values, swapped_values = test_task.run([Swap(cc.Site(1), axis[None, :, None])])
    negative_shifts, positive_shifts = swapped_values - clean_values
    expected = (negative_shifts - positive_shifts).mean() / 2
    assert cell.log_odds_ratio == pytest.approx(expected, abs=1e-6)
