"""A model is read in its current state, left unchanged, and distinguished from every other."""

import copy
import json

import nnsight
import numpy as np
import pytest
import safetensors.numpy
import torch
from families import build_family_model
from tiny import build_model, build_tokenizer, sample_sentences
from torch.utils._python_dispatch import TorchDispatchMode

import causalab_concepts as cc
from causalab_concepts.interchange.swaps import Swap
from causalab_concepts.models.intervention.batch import InterventionBatch
from causalab_concepts.subspace.autoencoder import load_autoencoder

TOKENIZER = build_tokenizer("gpt2")
TEXTS = sample_sentences(6, 1)
STEMS = list(dict.fromkeys(sample_sentences(20)))
NEGATIVE_TEXTS = [f"{stem} bad" for stem in STEMS]
POSITIVE_TEXTS = [f"{stem} good" for stem in STEMS]


def build_encoder(model, tokenizer=TOKENIZER, **options):
    return cc.Encoder(model, 1, "last", tokenizer=tokenizer, progress=False, **options)


def build_task(model):
    return cc.InterchangeTask(
        model, NEGATIVE_TEXTS, POSITIVE_TEXTS, " is", " are", tokenizer=TOKENIZER
    )


def fit_model_subspace(model):
    encoder = build_encoder(model)
    negative = encoder.encode(NEGATIVE_TEXTS)
    positive = encoder.encode(POSITIVE_TEXTS)
    return cc.fit_subspace(negative, positive, splits=2).admitted(True)


@pytest.fixture(scope="module")
def gpt2_subspace():
    """A subspace of `build_model("gpt2")`, which always has the same weights."""
    return fit_model_subspace(build_model("gpt2"))


def test_steering_is_seen_inside_its_context_and_nowhere_else(gpt2_subspace, tmp_path):
    model = build_model("gpt2")
    earlier_encoder = build_encoder(model, cache=tmp_path)
    clean = earlier_encoder.encode(TEXTS)
    task = build_task(model)
    clean_metric = task.run([])
    expected_shift = np.tile(3 * gpt2_subspace.basis @ gpt2_subspace.typical_step(), (6, 1))
    with cc.steer(model, cc.shift(gpt2_subspace, 3)):
        inner_encoder = build_encoder(model, cache=tmp_path)
        for encoder in (earlier_encoder, inner_encoder):
            np.testing.assert_allclose(encoder.encode(TEXTS) - clean, expected_shift, atol=1e-4)
        assert np.abs(task.run([]) - clean_metric).mean() > 0.01
    later_encoder = build_encoder(model, cache=tmp_path)
    for encoder in (earlier_encoder, inner_encoder, later_encoder):
        np.testing.assert_array_equal(encoder.encode(TEXTS), clean)
    np.testing.assert_array_equal(task.run([]), clean_metric)
    assert not any("forward" in vars(module) for module in model.modules())


def test_a_trace_sees_the_steered_block(gpt2_subspace):
    envoy = nnsight.NNsight(build_model("gpt2"))

    def trace_block_boundary():
        with envoy.trace(torch.tensor([[4, 5, 6]])):
            block_output = envoy.transformer.h[1].output.save()
            next_input = envoy.transformer.h[2].input.save()
        return block_output, next_input

    clean_output, _ = trace_block_boundary()
    with cc.steer(envoy, cc.shift(gpt2_subspace, 3)):
        steered_output, next_input = trace_block_boundary()
    assert torch.equal(steered_output, next_input)
    assert (steered_output - clean_output)[0, 1:].norm() > 1
    restored_output, _ = trace_block_boundary()
    assert torch.equal(restored_output, clean_output)


def test_adapters_are_part_of_a_models_identity(tmp_path):
    model = build_family_model("llama with LoRA", tmp_path)
    encoder = build_encoder(model, cache=tmp_path)
    subspace = fit_model_subspace(model)

    def encode_and_verify():
        ids = torch.tensor([TOKENIZER.encode(TEXTS[0])])
        with torch.no_grad():
            expected = model(ids, output_hidden_states=True).hidden_states[2][0, -1]
        activations = encoder.encode(TEXTS)
        np.testing.assert_allclose(activations[0], expected, atol=1e-4)
        return activations

    subspace.check(encode_and_verify())
    with model.disable_adapter(), pytest.raises(cc.InputError, match="adapters"):
        subspace.check(encode_and_verify())
    model.set_adapter("other")
    with pytest.raises(cc.InputError, match="adapters"):
        subspace.check(encode_and_verify())
    model.set_adapter("default")
    subspace.check(encode_and_verify())


@pytest.mark.parametrize("change", ["token embedding", "norm weight", "tokenizer"])
def test_another_model_is_rejected(gpt2_subspace, change):
    model = build_model("gpt2")
    tokenizer = TOKENIZER
    if change == "token embedding":
        model.transformer.wte.weight.data[9] = model.transformer.wte.weight.data[10]
    elif change == "norm weight":
        model.transformer.h[0].ln_1.weight.data *= 1.5
    else:
        tokenizer = build_tokenizer("llama")
    with pytest.raises(cc.InputError, match="do not match"):
        gpt2_subspace.check(build_encoder(model, tokenizer).encode(TEXTS))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_subspace_applies_in_another_precision(gpt2_subspace, dtype):
    model = build_model("gpt2")
    reduced_model = copy.deepcopy(model).to(dtype)
    full = gpt2_subspace.decompose(build_encoder(model).encode(TEXTS))[0]
    reduced = gpt2_subspace.decompose(build_encoder(reduced_model).encode(TEXTS))[0]
    np.testing.assert_allclose(full, reduced, atol=0.05 * np.abs(full).max())


@pytest.mark.download
def test_a_remote_model_has_no_weights_and_the_local_identity(monkeypatch):
    name = "distilbert/distilgpt2"
    local_identity = cc.Encoder(name, 1, "last").identity
    monkeypatch.setattr(nnsight.TransformersModel, "trace", None)  # so that nothing can be sent
    remote_encoder = cc.Encoder(name, 1, "last", remote=True)
    assert next(remote_encoder.network.model.parameters()).is_meta
    assert not remote_encoder.identity.describe_differences(local_identity)
    other_identity = local_identity.model_copy(update={"model": "openai-community/gpt2"})
    assert remote_encoder.identity.describe_differences(other_identity)


def test_an_8_bit_model_is_unchanged(tmp_path):
    pytest.importorskip("bitsandbytes")
    used_model = build_family_model("llama in 8 bits", tmp_path / "used")
    fresh_model = build_family_model("llama in 8 bits", tmp_path / "fresh")
    build_encoder(used_model).encode(TEXTS)
    ids = torch.tensor([[4, 5, 6, 7]])
    assert used_model(ids, labels=ids).loss == fresh_model(ids, labels=ids).loss


def test_a_span_at_the_first_token_keeps_the_rest_of_its_text():
    negative = [f"bad {stem}" for stem in STEMS]
    positive = [f"good {stem}" for stem in STEMS]
    task = cc.InterchangeTask(
        build_model("gpt2"), negative, positive, " is", " are", position="span", tokenizer=TOKENIZER
    )
    assert task.get_prompts("span")[0].ids[1:] == tuple(TOKENIZER.encode(negative[0]))
    clean, at_embedding, at_last_block = task.run([Swap(cc.Site(-1)), Swap(cc.Site(2))])
    np.testing.assert_allclose(at_embedding, clean[::-1], atol=1e-4)
    np.testing.assert_allclose(at_last_block, clean, atol=1e-4)


@pytest.mark.parametrize("family", ["t5 encoder", "gemma3", "clip"])
def test_a_saved_checkpoint_gives_the_loaded_models_activations(family, tmp_path):
    model = build_family_model(family, tmp_path)
    model.save_pretrained(tmp_path)
    TOKENIZER.save_pretrained(tmp_path)
    expected = build_encoder(model).encode(TEXTS)
    np.testing.assert_allclose(build_encoder(tmp_path).encode(TEXTS), expected, atol=1e-5)


def test_an_autoencoder_checks_its_model_and_centres_its_input(tmp_path):
    decoder = np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)
    decoder -= decoder.mean(axis=1, keepdims=True)
    tensors = {
        "W_dec": decoder,
        "W_enc": decoder.T + 1,
        "b_enc": decoder[:, 0],
        "b_dec": decoder[0],
    }
    contiguous_tensors = {name: tensor.copy() for name, tensor in tensors.items()}
    safetensors.numpy.save_file(contiguous_tensors, tmp_path / "sae_weights.safetensors")
    (tmp_path / "cfg.json").write_text(json.dumps({"model_name": "gpt2-small"}))
    encoder = build_encoder(build_model("gpt2"))
    negative = encoder.encode(NEGATIVE_TEXTS)
    positive = encoder.encode(POSITIVE_TEXTS)
    autoencoder = load_autoencoder(tmp_path)
    expected_features = autoencoder.encode(np.asarray(negative))
    np.testing.assert_allclose(autoencoder.encode(negative + 5), expected_features, atol=1e-3)

    def fit_basis(model_name, **options):
        for side in (negative, positive):
            side.source = side.source.model_copy(update={"model": model_name, "revision": "abc"})
        options["path"] = tmp_path
        return cc.fit_subspace(negative, positive, method="sae", options=options).basis

    with pytest.raises(cc.InputError, match="trained on gpt2-small"):
        fit_basis("distilbert/distilgpt2")
    expected_basis = fit_basis("openai-community/gpt2")
    np.testing.assert_array_equal(fit_basis("owner/model", any_model=True), expected_basis)


class RejectDeviceFloat64(TorchDispatchMode):
    """Fails where MPS would: on making float64 of a tensor that has not been moved to the CPU."""

    def __torch_dispatch__(self, function, _, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        source = arguments[0] if arguments else None
        if torch.is_tensor(result) and result.dtype == torch.float64 and torch.is_tensor(source):
            assert source.dtype == torch.float64 or getattr(source, "was_moved", False), function
        return result


def test_interchange_and_steering_need_no_float64_on_the_device(monkeypatch):
    def mark_as_moved(tensor):
        cpu_tensor = tensor.clone()
        cpu_tensor.was_moved = True
        return cpu_tensor

    monkeypatch.setattr(torch.Tensor, "cpu", mark_as_moved)
    model = build_model("gpt2")
    task = build_task(model)
    with RejectDeviceFloat64():
        with pytest.raises(AssertionError):
            torch.ones(2).double()
        subspace = cc.fit_subspace(
            *task.activations([1]), method="das", options={"task": task, "steps": 2}, splits=2
        )
        assert np.isfinite(cc.run_interchange(task, subspace).subspace.accuracy)
        options = {"steps": 2, "tokenizer": TOKENIZER, "allow_rejected": True}
        steering_map = cc.lineas(model, NEGATIVE_TEXTS, POSITIVE_TEXTS, subspace, **options)
        with cc.steer(model, steering_map):
            assert model(torch.tensor([[4, 5, 6]])).logits.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_steering_map_keeps_the_device_and_dtype_of_its_input(gpt2_subspace, dtype):
    steering_map = cc.shift(gpt2_subspace, 1)
    steered = steering_map(torch.empty(2, 3, 32, device="meta", dtype=dtype), cc.Site(1))
    assert steered.device.type == "meta"
    assert steered.dtype == dtype
    assert steered.shape == (2, 3, 32)


def test_interchange_halves_a_batch_that_does_not_fit_in_memory(monkeypatch):
    task = build_task(build_model("gpt2"))
    expected = task.run([Swap(cc.Site(1))])
    run_batch = InterventionBatch.run

    def run_with_memory_limit(batch, edits):
        if len(batch.rows) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run_batch(batch, edits)

    monkeypatch.setattr(InterventionBatch, "run", run_with_memory_limit)
    np.testing.assert_allclose(task.run([Swap(cc.Site(1))]), expected, atol=1e-4)
