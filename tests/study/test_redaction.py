"""No file that a run writes contains a directory of the user's machine."""

import base64
import io
import json
import re
import subprocess
import sys
from zipfile import ZipFile, is_zipfile

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.core.redaction import redact_config, redact_error, redact_model_name

PRIVATE_NAME = "jdoe private"
MESSAGE_WITHOUT_PATHS = "See https://example.org/a/b, or org/model; 1 / 2 / 3"


def decode_file(content):
    """Return the bytes of a file, with those of any zip members and embedded figures."""
    if is_zipfile(io.BytesIO(content)):
        with ZipFile(io.BytesIO(content)) as archive:
            return b"".join(decode_file(archive.read(name)) for name in archive.namelist())
    figures = re.findall(rb"base64,([\w+/=]+)", content)
    return content + b"".join(map(base64.b64decode, figures))


def find_private_files(directory):
    files = [path for path in directory.rglob("*") if path.is_file()]
    assert len(files) > 10
    return [path.name for path in files if b"jdoe" in decode_file(path.read_bytes())]


@pytest.fixture
def study_path(tmp_path):
    """A study with every kind of path."""
    directory = tmp_path / PRIVATE_NAME
    build_model("gpt2").save_pretrained(directory / "model")
    build_tokenizer("gpt2").save_pretrained(directory / "model")
    stems = np.array(sample_sentences(30, 0, 7), object)
    (directory / "negative.txt").write_text("\n".join(stems + " bad"))
    (directory / "positive.txt").write_text("\n".join(stems + " good"))
    rng = np.random.default_rng(0)
    words = rng.choice([" bad", " good"], 150)
    texts = np.array(sample_sentences(150, 1, 7), object) + words
    data = pd.DataFrame({"text": texts, "outcome": (words == " good") + rng.normal(size=150)})
    data.to_csv(directory / "data.csv", index=False)
    data[:3].to_csv(directory / "texts.csv", index=False)
    (directory / "autoencoder").mkdir()
    weights = {
        "W_enc": np.eye(32),
        "W_dec": np.eye(32),
        "b_enc": np.ones(32),
        "b_dec": np.zeros(32),
    }
    safetensors.numpy.save_file(weights, directory / "autoencoder" / "sae_weights.safetensors")
    settings = {"hook_name": "blocks.0.hook_resid_post", "architecture": "standard"}
    (directory / "autoencoder" / "cfg.json").write_text(json.dumps(settings))
    study = {
        "model": "model",
        "subspace": {"layers": [0], "pooling": "last", "splits": 4},
        "concepts": {"tone": {"negative": "negative.txt", "positive": "positive.txt"}},
        "data": {"path": "data.csv"},
        "effect": {"learner": "ridge", "repeats": 1, "allow_rejected": True},
        "sensitivity": {"models": ["model"], "controls": [], "linearity": False},
        "interchange": {
            "negative_answer": " is",
            "positive_answer": " are",
            "compare_methods": ["mean_difference", "sae"],
            "method_options": {"sae": {"path": "autoencoder"}},
        },
        "steering": {"texts": "texts.csv", "mode": "continue", "doses": [1], "max_new_tokens": 3},
        "cache": "../results/cache",
    }
    (directory / "study.yaml").write_text(json.dumps(study))
    return directory / "study.yaml"


def test_a_study_that_is_given_by_an_absolute_path_writes_no_directory(study_path, tmp_path):
    results = cc.run_study(study_path, tmp_path / "results", progress=False)
    assert "sae" in [cell.method for cell in results.interchange["tone"].methods]
    assert find_private_files(tmp_path / "results") == []
    assert results.config["data"]["path"] == "data.csv"
    subspace = cc.Subspace.load(tmp_path / "results" / "subspaces" / "tone")
    assert subspace.source.model == "model"
    encoder = cc.Encoder(study_path.parent / "model", [0], "last", progress=False)
    assert subspace.decompose(encoder.encode(["the cat good"]))[0].shape == (1, 1)


@pytest.mark.slow
def test_the_command_writes_no_relative_directory_and_ends_with_its_own_line(study_path, tmp_path):
    overrides = ["interchange=null", "steering=null", "sensitivity=null", "cache=true"]
    command = [sys.executable, "-m", "causalab_concepts", "run", f"{PRIVATE_NAME}/study.yaml"]
    process = subprocess.run(
        [*command, "--out", "results", *overrides],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        check=True,
    )
    assert "report.html" in process.stdout.strip().splitlines()[-1]
    assert find_private_files(tmp_path / "results") == []


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("No such file: '/home/jdoe/my files/sae/cfg.json'.", "No such file: 'cfg.json'."),
        (r"Cannot load C:\Users\jdoe\model: empty", "Cannot load model: empty"),
        ("Cannot load ../../jdoe/model.", "Cannot load model."),
        (MESSAGE_WITHOUT_PATHS, MESSAGE_WITHOUT_PATHS),
    ],
)
def test_a_recorded_error_keeps_all_but_its_directories(message, expected):
    assert redact_error(cc.InputError(message)) == expected


def test_settings_that_only_resemble_paths_are_kept(tmp_path):
    settings = {"answers": ["/", "/r/politics is"], "model": "org/model", "seed": 1}
    assert redact_config(settings) == settings
    assert redact_config({"files": [str(tmp_path)]}) == {"files": [tmp_path.name]}
    assert redact_model_name("org/model") == "org/model"
    assert redact_model_name(str(tmp_path / "deleted" / "model")) == "model"
