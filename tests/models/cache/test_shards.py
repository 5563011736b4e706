"""The cache returns what the model would, and survives corruption, full disks and killed runs."""

import errno
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from studies import run_study_command
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.models import batching
from causalab_concepts.models.cache import assembler, shards

TEXTS = sample_sentences(200)


@pytest.fixture
def encoded_items(monkeypatch):
    """A list of every input that reaches a model during the test, in chunks of about 15 texts."""
    recorded_items = []
    encode_chunk = cc.Encoder.encode_chunk

    def record_and_encode(encoder, items, *arguments):
        recorded_items.extend(items)
        return encode_chunk(encoder, items, *arguments)

    small_chunks = batching.CPU_LIMITS._replace(chunk_characters=800)
    monkeypatch.setattr(batching, "CPU_LIMITS", small_chunks)
    monkeypatch.setattr(batching, "ACCELERATOR_LIMITS", small_chunks)
    monkeypatch.setattr(cc.Encoder, "encode_chunk", record_and_encode)
    return recorded_items


def test_only_new_texts_and_corrupt_shards_are_encoded(tiny_model_path, tmp_path, encoded_items):
    def encode_with_cache(texts):
        encoded_items.clear()
        return cc.Encoder(tiny_model_path, cache=tmp_path).encode(texts)

    expected = encode_with_cache(TEXTS)
    with_new_text = encode_with_cache([*TEXTS[::-1], "good"])
    np.testing.assert_array_equal(with_new_text[:-1], expected[::-1])
    assert encoded_items == ["good"]

    shard_paths = sorted(tmp_path.rglob("*.safetensors"), key=lambda path: path.stat().st_size)
    truncated_path, flipped_path, emptied_path = shard_paths[-3:]
    truncated_path.write_bytes(truncated_path.read_bytes()[:-9])
    content = bytearray(flipped_path.read_bytes())
    content[len(content) // 2] ^= 1
    flipped_path.write_bytes(content)
    emptied_path.write_bytes(b"")
    np.testing.assert_allclose(encode_with_cache(TEXTS), expected, atol=1e-5)
    assert 30 < len(encoded_items) < 60
    encode_with_cache(TEXTS)
    assert not encoded_items


@pytest.mark.parametrize(
    "change",
    [
        {"layers": 1},
        {"pooling": "first"},
        {"normalize": True},
        {"max_length": 40},
        "weight",
        "tokenizer",
    ],
)
def test_another_model_or_site_misses_the_cache(tmp_path, change, encoded_items):
    model = build_model("bert")
    tokenizer = build_tokenizer("bert")
    cc.Encoder(model, tokenizer=tokenizer, cache=tmp_path).encode(TEXTS[:3])
    options = {}
    if change == "weight":
        with torch.no_grad():
            model.encoder.layer[1].output.dense.weight[7, 11] += 0.01
    elif change == "tokenizer":
        tokenizer = build_tokenizer("llama")
    else:
        options = change
    cc.Encoder(model, tokenizer=tokenizer, cache=tmp_path, **options).encode(TEXTS[:3])
    assert len(encoded_items) == 6


def test_a_shard_without_the_unhooked_mark_is_used_only_if_it_is_correct(tmp_path):
    texts = sample_sentences(6, 1)
    tokenizer = build_tokenizer("gpt2")
    encoder = cc.Encoder(build_model("gpt2"), 1, "last", tokenizer=tokenizer, cache=tmp_path)
    expected = encoder.encode(texts)
    (path,) = tmp_path.rglob("*.safetensors")
    tensors = safetensors.numpy.load_file(path)
    for offset, expected_write_count in ((0, 0), (1, 1)):
        tensors["values"] += offset
        safetensors.numpy.save_file(tensors, path, {"crc32": shards._compute_checksum(tensors)})
        with mock.patch.object(shards.ActivationCache, "write_shard") as write_shard:
            np.testing.assert_allclose(encoder.encode(texts), expected, atol=1e-5)
        assert write_shard.call_count == expected_write_count


def test_another_outcome_or_dimension_encodes_nothing(study, monkeypatch):
    data_path = study.parent / "data.csv"
    pd.read_csv(data_path).dropna().to_csv(data_path)
    run_study_command(study, "subspace.layers=1")
    monkeypatch.delattr(cc.Encoder, "encode_chunk")
    overrides = ["data.outcome=shop", "subspace.k_features=2", "effect.min_overlap=0"]
    exit_status, _ = run_study_command(study, "subspace.layers=1", *overrides)
    assert exit_status == 0


@pytest.mark.usefixtures("encoded_items")
def test_a_memory_mapped_result_equals_the_in_memory_result(tiny_model_path, monkeypatch):
    texts = TEXTS + TEXTS[::3]
    expected = cc.Encoder(tiny_model_path).encode(texts)
    monkeypatch.setattr(assembler, "MAX_IN_MEMORY_BYTES", 0)
    np.testing.assert_array_equal(cc.Encoder(tiny_model_path).encode(texts), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failing_file", "override"), [("cache", "subspace.layers=0"), ("decomposition", "seed=1")]
)
def test_a_full_disk_leaves_earlier_results_intact(
    study, monkeypatch, capsys, failing_file, override
):
    output_directory = study.parent / "out"
    write_bytes = Path.write_bytes

    def read_output_files():
        return {path: path.read_bytes() for path in output_directory.rglob("*") if path.is_file()}

    def write_until_disk_is_full(path, content):
        if failing_file == "cache":
            should_fail = "cache" in path.parts[-3:]
        else:
            should_fail = "decomposition" in path.name
        if should_fail:
            write_bytes(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    run_study_command(study, "subspace.layers=1")
    expected_files = read_output_files()
    monkeypatch.setattr(Path, "write_bytes", write_until_disk_is_full)
    exit_status, _ = run_study_command(study, "subspace.layers=1", override)
    assert exit_status == 2
    assert "No space left" in capsys.readouterr().err
    assert read_output_files() == expected_files


@pytest.mark.slow
def test_killed_and_concurrent_runs_give_the_uninterrupted_results(study):
    directory = study.parent
    overrides = ["subspace.layers=2", "effect.learner=ridge"]

    def start_run(output_name):
        arguments = ["run", study, "--out", directory / output_name, "cache=shared", *overrides]
        return subprocess.Popen(
            [sys.executable, "-m", "causalab_concepts", *arguments],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def count_shards():
        return len(list(directory.glob("shared/*/*.safetensors")))

    data = pd.read_csv(directory / "data.csv")[3:].sample(40_000, replace=True, random_state=0)
    data["text"] += " " + np.array(sample_sentences(len(data), 2, 5))
    data.to_csv(directory / "data.csv", index=False)
    _, expected = run_study_command(study, "cache=false", *overrides)
    expected_residuals = (directory / "out" / "residual.npy").read_bytes()

    rng = np.random.default_rng(0)
    for _ in range(3):
        target_shard_count = count_shards() + rng.integers(1, 4)
        process = start_run("first")
        while count_shards() < target_shard_count and process.poll() is None:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        assert process.wait() != 0

    processes = [start_run("first"), start_run("second")]
    assert [process.wait() for process in processes] == [0, 0]
    for output_name in ("first", "second"):
        results_path = directory / output_name / "results.json"
        results = pd.read_json(results_path, typ="series", precise_float=True)
        assert results["effects"] == expected["effects"]
        assert (directory / output_name / "residual.npy").read_bytes() == expected_residuals
