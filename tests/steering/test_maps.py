"""The contract that every map meets, each map's effect on the coordinates, and the file formats."""

import gguf
import numpy as np
import pytest
import torch
from steering_setup import NEGATIVE_TEXTS, POSITIVE_TEXTS
from tiny import build_model, sample_sentences

import causalab_concepts as cc
from causalab_concepts.models.encoding.token_states import iterate_token_states

MAP_BUILDERS = {
    "shift": lambda setup: cc.shift(setup.subspace, 2),
    "clamp": lambda setup: cc.clamp(setup.subspace, [1, -1]),
    "adaptive": lambda setup: cc.adaptive(
        setup.subspace, setup.model, 2, tokenizer=setup.tokenizer
    ),
    "ablate tokens": lambda setup: cc.ablate(
        setup.subspace, setup.model, tokenizer=setup.tokenizer
    ),
    "ablate": lambda setup: cc.ablate(setup.subspace),
    "affine": lambda setup: cc.affine(setup.subspace, [[0.5, 1], [0, -0.3]], [1, 2]),
    "transport": lambda setup: cc.gaussian_transport(
        setup.subspace, setup.negative_activations, setup.positive_activations
    ),
    "lineas": lambda setup: cc.lineas(
        setup.model,
        NEGATIVE_TEXTS,
        POSITIVE_TEXTS,
        setup.subspace,
        steps=5,
        tokenizer=setup.tokenizer,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("map_name", MAP_BUILDERS)
def test_every_map_meets_the_contract(map_name, rank_two_setup, tmp_path):
    setup = rank_two_setup
    steering_map = MAP_BUILDERS[map_name](setup)
    states = np.asarray(setup.negative_activations, float)
    coordinates, residuals = setup.subspace.decompose(states)
    mapped_coordinates, mapped_residuals = setup.subspace.decompose(steering_map(states))
    np.testing.assert_allclose(mapped_residuals, residuals, atol=1e-6)

    half_map = 0.5 * steering_map
    halfway_coordinates, _ = setup.subspace.decompose(half_map(states))
    np.testing.assert_allclose(halfway_coordinates, (coordinates + mapped_coordinates) / 2)

    loaded_map = cc.SteeringMap.load(steering_map.save(tmp_path / "map"))
    np.testing.assert_array_equal(loaded_map(states), steering_map(states))
    assert steering_map(torch.ones(2, 32, dtype=torch.bfloat16)).dtype == torch.bfloat16

    unsteered_logits = setup.generate_logits()
    with cc.steer(setup.model, 0 * steering_map):
        assert torch.equal(setup.generate_logits(), unsteered_logits)
    for scope in ("prompt", "generated", "both"):
        with cc.steer(setup.model, steering_map, scope):
            cached_logits = setup.generate_logits(use_cache=True)
            uncached_logits = setup.generate_logits(use_cache=False)
        torch.testing.assert_close(cached_logits, uncached_logits, atol=1e-4, rtol=0)
        assert (cached_logits - unsteered_logits)[:, 0].abs().max() > 1e-3
    assert torch.equal(setup.generate_logits(), unsteered_logits)


def test_each_map_changes_the_coordinates_as_documented(rank_two_setup):
    setup = rank_two_setup
    states = np.asarray(setup.negative_activations, float)
    source, _ = setup.subspace.decompose(setup.negative_activations)
    target, _ = setup.subspace.decompose(setup.positive_activations)

    def compute_mapped_coordinates(map_name):
        steering_map = MAP_BUILDERS[map_name](setup)
        return setup.subspace.decompose(steering_map(states))[0]

    shifted = compute_mapped_coordinates("shift")
    np.testing.assert_allclose((shifted - source).mean(0), 2 * (target - source).mean(0), atol=1e-6)
    np.testing.assert_allclose(compute_mapped_coordinates("clamp"), np.tile([1, -1], (48, 1)))
    midpoint = (source + target).mean(0) / 2
    np.testing.assert_allclose(compute_mapped_coordinates("ablate")[0], midpoint, atol=1e-6)
    expected_affine = source + (source - source.mean(0)) @ [[0.5, 0], [1, -0.3]] + [1, 2]
    np.testing.assert_allclose(compute_mapped_coordinates("affine"), expected_affine, atol=1e-6)
    transported = compute_mapped_coordinates("transport")
    np.testing.assert_allclose(transported.mean(0), target.mean(0), atol=1e-6)
    np.testing.assert_allclose(np.cov(transported.T), np.cov(target.T), atol=1e-6)


def test_a_sum_of_maps_applies_them_in_order(rank_two_setup):
    states = np.asarray(rank_two_setup.negative_activations, float)
    clamp = MAP_BUILDERS["clamp"](rank_two_setup)
    shift = MAP_BUILDERS["shift"](rank_two_setup)
    np.testing.assert_allclose((clamp + shift)(states), shift(clamp(states)))


def test_gaussian_transport_equals_the_bures_wasserstein_mapping_of_pot(get_setup):
    from ot.gaussian import bures_wasserstein_mapping  # slow to import

    setup = get_setup("llama")
    basis = setup.subspace.basis
    states = np.asarray(setup.negative_activations, float)
    source = states @ basis
    target = np.asarray(setup.positive_activations, float) @ basis
    matrix, intercept = bures_wasserstein_mapping(
        source.mean(0), target.mean(0), np.cov(source.T), np.cov(target.T)
    )
    steering_map = MAP_BUILDERS["transport"](setup)
    np.testing.assert_allclose(steering_map(states) @ basis, source @ matrix + intercept, atol=1e-6)


def test_the_adaptive_map_moves_only_tokens_below_the_midpoint_by_its_dose_on_average(
    rank_one_setup,
):
    setup = rank_one_setup
    inputs = setup.encoder.tokenize(NEGATIVE_TEXTS + POSITIVE_TEXTS)
    indexed_states = iterate_token_states(setup.encoder.network, inputs, [cc.Site(1)])
    states = np.vstack([states_by_site[0] for _, states_by_site in indexed_states]).astype(float)
    unit_map = cc.adaptive(setup.subspace, setup.model, tokenizer=setup.tokenizer)

    def compute_realised_doses(dose):
        displacements = (dose * unit_map)(states) - states
        return displacements @ setup.subspace.basis / setup.subspace.typical_step()

    increases = compute_realised_doses(2)
    decreases = compute_realised_doses(-2)
    assert increases.min() == 0
    assert decreases.max() == 0
    assert ((increases == 0) == (decreases != 0)).all()
    assert increases.mean() == pytest.approx(2, rel=0.25)
    assert decreases.mean() == pytest.approx(-2, rel=0.25)


def test_a_map_is_refused_for_another_model_or_layer(rank_two_setup):
    steering_map = cc.shift(rank_two_setup.subspace)
    other_model = build_model("gpt2", 1)
    with pytest.raises(cc.InputError, match="fitted on"), cc.steer(other_model, steering_map):
        pass
    with pytest.raises(cc.InputError, match="for layer 1"):
        steering_map(rank_two_setup.negative_activations, layer=2)


def test_a_rejected_subspace_needs_allow_rejected(rank_two_setup):
    encoder = rank_two_setup.encoder
    rejected = cc.fit_subspace(
        encoder.encode(sample_sentences(40, 1)), encoder.encode(sample_sentences(40, 2))
    )
    with pytest.raises(cc.NoSubspaceError):
        cc.shift(rejected)
    assert cc.shift(rejected, allow_rejected=True).exploratory


@pytest.mark.parametrize(
    ("encoder_options", "message"),
    [({"normalize": True}, "normalize"), ({"layers": [0, 1]}, "one layer")],
)
def test_a_subspace_outside_one_editable_site_is_refused(rank_two_setup, encoder_options, message):
    encoder = cc.Encoder(rank_two_setup.encoder.network, **encoder_options)
    subspace = cc.fit_subspace(encoder.encode(NEGATIVE_TEXTS), encoder.encode(POSITIVE_TEXTS))
    with pytest.raises(cc.InputError, match=message):
        cc.shift(subspace)


def test_a_control_vector_holds_the_sum_of_the_shifts(rank_one_setup, tmp_path):
    steering_map = cc.shift(rank_one_setup.subspace, 2)
    path = (steering_map + steering_map).to_gguf(tmp_path / "vector.gguf")
    (tensor,) = gguf.GGUFReader(path).tensors
    assert tensor.name == "direction.1"
    np.testing.assert_allclose(tensor.data, 2 * steering_map(np.zeros(32)), rtol=1e-6)


def test_a_map_that_llama_cpp_cannot_apply_is_not_exported(rank_one_setup, tmp_path):
    path = tmp_path / "vector.gguf"
    with pytest.raises(cc.InputError, match="depends on the state"):
        cc.ablate(rank_one_setup.subspace).to_gguf(path)
    encoder = rank_one_setup.encoder.at([0])
    subspace = cc.fit_subspace(encoder.encode(NEGATIVE_TEXTS), encoder.encode(POSITIVE_TEXTS))
    with pytest.raises(cc.InputError, match="from 1 on"):
        cc.shift(subspace).to_gguf(path)
    assert not path.exists()
