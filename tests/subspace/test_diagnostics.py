"""Each diagnostic has a positive and a negative control."""

import numpy as np
import planted
import pytest

import causalab_concepts as cc
from causalab_concepts.core.model_identity import ModelIdentity

U, V, W = planted.draw_orthonormal_axes(40, 3)


def swap_sides_at_random(negative, positive, rng):
    """Return placebo pairs, in which each pair's sides are swapped with probability 1/2."""
    is_swapped = rng.random((len(negative), 1)) < 0.5
    return np.where(is_swapped, positive, negative), np.where(is_swapped, negative, positive)


def build_activations(layer_arrays, token_counts=None):
    """Return the concatenated (m, d) arrays, as if an Encoder had read one at each layer."""
    source = ModelIdentity(
        model="synthetic",
        revision=None,
        dtype="",
        weights="",
        layers=range(len(layer_arrays)),
        pooling="mean",
        normalize=False,
        chat_template=False,
    )
    return cc.Activations.from_array(np.hstack(layer_arrays), source, token_counts)


def test_low_rank_statistics_equal_their_definitions():
    negative, positive = planted.simulate_pairs(U, noise=0.2)
    subspace = cc.fit_subspace(negative, positive, k=2)
    differences = positive - negative
    eigenvalues = np.linalg.eigvalsh(differences.T @ differences)[::-1]
    residuals = differences - differences @ subspace.basis @ subspace.basis.T
    expected_errors = np.linalg.norm(residuals, axis=1) / np.linalg.norm(differences, axis=1)
    low_rank = subspace.diagnostics.low_rank
    assert low_rank.r2 == pytest.approx(eigenvalues[:2].sum() / eigenvalues.sum())
    np.testing.assert_allclose(low_rank.spectrum, eigenvalues[:20] / eigenvalues.sum())
    np.testing.assert_allclose(subspace.errors, expected_errors)
    assert "Lower k_features." in subspace.advice


def test_swapped_pairs_are_stable_but_fail_alignment(rng):
    negative, positive = swap_sides_at_random(*planted.simulate_pairs(U), rng)
    subspace = cc.fit_subspace(negative, positive)
    assert subspace.scores["S"].value > 0.95
    assert subspace.verdict == "none"
    assert "no direction" in subspace.reasons[0]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["minimal_pair_pca", "mean_difference"])
@pytest.mark.parametrize("copy_count", [1, 5])
def test_placebos_have_a_low_false_positive_rate_even_when_duplicated(method, copy_count, rng):
    usable_count = 0
    for seed in range(100):
        negative, positive = swap_sides_at_random(*planted.simulate_pairs(U, 20, seed=seed), rng)
        negative = np.repeat(negative, copy_count, axis=0)
        positive = np.repeat(positive, copy_count, axis=0)
        subspace = cc.fit_subspace(negative, positive, method=method, splits=4, seed=seed)
        if subspace.verdict != "none":
            usable_count += 1
    assert usable_count <= 4


def test_an_axis_with_movement_in_both_directions_is_rejected():
    negative, positive = planted.simulate_pairs(U, 300)
    positive[:90] -= 2 * U
    subspace = cc.fit_subspace(negative, positive)
    assert subspace.diagnostics.alignment.direction_p < 0.01
    assert "runs backwards" in subspace.reasons[0]
    assert cc.fit_subspace(*planted.simulate_pairs(U, 300, noise=0.7)).verdict != "none"


def test_a_cartesian_product_of_unrelated_texts_is_reduced_to_disjoint_pairs(rng):
    negative, positive = rng.normal(size=(2, 14, 40))
    subspace = cc.fit_subspace(np.repeat(negative, 14, axis=0), np.tile(positive, (14, 1)))
    assert subspace.diagnostics.tested == 14
    assert subspace.verdict == "none"


def test_a_cluster_of_near_duplicates_counts_as_one_unit(rng):
    cluster = np.repeat(np.arange(12), 10)
    negative = rng.normal(size=(120, 40))
    positive = negative + rng.normal(size=(12, 40))[cluster]
    unclustered = cc.fit_subspace(negative, positive, method="mean_difference")
    clustered = cc.fit_subspace(negative, positive, method="mean_difference", cluster=cluster)
    assert unclustered.diagnostics.alignment.direction_p < 0.01
    assert clustered.verdict == "none"


def test_differences_from_a_shared_baseline_are_accepted():
    negative, positive = planted.simulate_pairs(U)
    assert cc.fit_subspace(0 * negative, positive - negative).verdict != "none"


def test_identical_pairs_are_listed_and_excluded():
    negative, positive = planted.simulate_pairs(U)
    identical_rows = [3, 9]
    positive[identical_rows] = negative[identical_rows]
    subspace = cc.fit_subspace(negative, positive)
    assert subspace.diagnostics.identical == identical_rows
    expected_edit = np.delete(positive - negative, identical_rows, axis=0).mean(axis=0)
    np.testing.assert_allclose(subspace.edit, expected_edit)


def test_misaligned_rows_are_detected():
    negative, positive = planted.simulate_pairs(8 * U)
    assert "hardly more alike" in cc.fit_subspace(negative, positive[::-1]).reasons[0]


def test_a_group_with_a_different_direction_is_named():
    negative, positive = planted.simulate_pairs(U, 120)
    groups = np.repeat(["mail", "news", "talk"], 40)
    assert cc.fit_subspace(negative, positive, groups=groups).verdict == "clean"
    positive[80:] += V - 0.7 * U
    subspace = cc.fit_subspace(negative, positive, groups=groups)
    assert "Group talk differs" in " ".join(subspace.reasons)


def test_movement_is_compared_with_the_concept_scores(rng):
    negative, positive = planted.simulate_pairs(U, noise=0.02)
    scores = rng.uniform(0, 2, 100)
    positive += np.outer(scores, U)
    subspace = cc.fit_subspace(negative, positive, scores=np.r_[np.nan, scores[1:]])
    assert subspace.diagnostics.alignment.score_correlation.value > 0.99
    assert subspace.verdict == "clean"
    assert cc.fit_subspace(negative, positive, scores=-scores).verdict == "noisy"


def test_leakage_of_a_nuisance_is_detected(rng):
    negative, positive = planted.simulate_pairs(2 * U)
    anger_changes = rng.normal(size=100)
    nuisances = {"anger": anger_changes}
    assert cc.fit_subspace(negative, positive, nuisances=nuisances).verdict == "clean"
    positive += np.outer(0.4 * anger_changes, U)
    subspace = cc.fit_subspace(negative, positive, nuisances=nuisances)
    assert subspace.scores["E"].value > 0.9
    assert "anger" in subspace.reasons[0]


@pytest.mark.parametrize(("length_axis", "expected_verdict"), [(U, "noisy"), (V, "clean")])
def test_an_edit_that_only_adds_tokens_is_detected(length_axis, expected_verdict, rng):
    negative, positive = planted.simulate_pairs(4 * U)
    token_counts = rng.integers(5, 15, 100)
    length_shift = np.outer(token_counts, length_axis)
    negative = build_activations([negative + length_shift], token_counts)
    positive = build_activations([positive + length_shift], token_counts + 4)
    assert cc.fit_subspace(negative, positive).verdict == expected_verdict


def test_entangled_concepts_are_noisy():
    directions = {"food": U, "service": 0.9 * U + 0.44 * V, "noise": W}
    concepts = {
        name: planted.simulate_pairs(axis, seed=len(name)) for name, axis in directions.items()
    }
    subspaces = cc.fit_subspaces(concepts)
    assert [subspace.verdict for subspace in subspaces.values()] == ["noisy", "noisy", "clean"]
    interference = subspaces["food"].diagnostics.other_concepts["service"]
    assert interference.cosine == pytest.approx(0.9, abs=0.02)


def test_the_layer_search_selects_the_largest_separation():
    negative_layers = []
    positive_layers = []
    for seed, edit_size in enumerate([0.5, 1, 4, 2, 1, 0.5]):
        negative, positive = planted.simulate_pairs(edit_size * U, 20, seed=seed)
        negative_layers.append(negative)
        positive_layers.append(positive)
    subspace = cc.fit_subspace(
        build_activations(negative_layers), build_activations(positive_layers), layers="best"
    )
    assert subspace.source.layers == (2,)


@pytest.mark.slow
def test_the_direction_test_keeps_its_level_after_a_layer_search(rng):
    # The axes are the draw, the side, the layer, the pair and the dimension.
    noise = rng.normal(size=(150, 2, 12, 20, 6))
    p_values = []
    for negative_layers, positive_layers in noise:
        negative = build_activations(negative_layers)
        positive = build_activations(positive_layers)
        subspace = cc.fit_subspace(negative, positive, layers="best", splits=2)
        p_values.append(subspace.diagnostics.alignment.direction_p)
    assert np.mean(np.array(p_values) <= 0.05) <= 0.1


def test_a_multiclass_concept_needs_labels_but_no_direction(rng):
    angles = np.arange(7) * 2 * np.pi / 7
    day_positions = np.outer(np.cos(angles), U) + np.outer(np.sin(angles), V)
    negative_days = rng.integers(7, size=150)
    positive_days = (negative_days + rng.integers(1, 7, 150)) % 7
    negative, positive = planted.simulate_pairs(0 * U, 150, noise=0.05)
    negative = negative + day_positions[negative_days]
    positive = positive + day_positions[positive_days]
    for method in ("minimal_pair_pca", "mean_difference"):
        labels = (negative_days, positive_days)
        subspace = cc.fit_subspace(negative, positive, k=2, method=method, labels=labels)
        assert subspace.verdict == "clean"
        assert subspace.directed is False
    order = rng.permutation(150)
    shuffled_labels = (negative_days[order], positive_days[order])
    assert cc.fit_subspace(negative, positive, k=2, labels=shuffled_labels).verdict == "none"
