from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from steering_setup import NEGATIVE_TEXTS, POSITIVE_TEXTS, REVIEW_TOPICS

import causalab_concepts as cc

# concept-erasure imports TorchScript, which torch no longer has.
with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
    from concept_erasure import LeaceEraser


def compute_training_accuracy(features, labels):
    return LogisticRegression().fit(features, labels).score(features, labels)


@pytest.mark.parametrize(("class_count", "shrinkage"), [(2, True), (3, True), (2, False)])
def test_leace_equals_concept_erasure_and_leaves_a_classifier_at_chance(
    rank_one_setup, class_count, shrinkage
):
    third_class_texts = [text.replace("good", "red") for text in POSITIVE_TEXTS]
    texts = [*NEGATIVE_TEXTS, *POSITIVE_TEXTS, *third_class_texts][: 48 * class_count]
    labels = np.repeat(range(class_count), 48)
    activations = rank_one_setup.encoder.encode(texts)
    states = np.asarray(activations, float)
    erased = cc.leace(activations, labels, shrinkage=shrinkage)(states)

    one_hot_labels = torch.eye(class_count).double()[labels]
    reference_eraser = LeaceEraser.fit(torch.tensor(states), one_hot_labels, shrinkage=shrinkage)
    expected = reference_eraser(torch.tensor(states))
    np.testing.assert_allclose(erased, expected, atol=1e-6 * np.abs(states).max())
    assert compute_training_accuracy(states / states.std(), labels) > 0.9
    assert compute_training_accuracy(erased / states.std(), labels) < 1 / class_count + 0.1


@pytest.mark.download
def test_ablation_shrinks_the_gap_between_sides_and_keeps_their_midpoint(
    gpt2_network, gpt2_sentiment_subspace
):
    subspace = gpt2_sentiment_subspace
    negative = [f"The {topic} was awful. Overall it was" for topic in REVIEW_TOPICS]
    positive = [f"The {topic} was great. Overall it was" for topic in REVIEW_TOPICS]
    task = cc.InterchangeTask(gpt2_network, negative, positive, " bad", " good")

    def measure_midpoint_and_gap(steering_map):
        with cc.steer(gpt2_network, steering_map):
            negative_mean, positive_mean = task.run([])[0].mean(axis=1)
        return (negative_mean + positive_mean) / 2, positive_mean - negative_mean

    unsteered_midpoint, unsteered_gap = measure_midpoint_and_gap(0 * cc.shift(subspace))
    for ablation in (cc.ablate(subspace), cc.ablate(subspace, gpt2_network, every_layer=True)):
        midpoint, gap = measure_midpoint_and_gap(ablation)
        assert 0 < gap < 0.7 * unsteered_gap
        assert abs(midpoint - unsteered_midpoint) < 0.2 * unsteered_gap
