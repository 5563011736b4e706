"""The command's exit statuses, messages and start-up."""

import json
import os
import re
import subprocess
import sys
import time

import pytest
from studies import run_study_command

import causalab_concepts as cc
from causalab_concepts.cli import main

SECONDS_PER_DAY = 86_400


def test_poor_overlap_gives_exit_status_three(study):
    status, results = run_study_command(study, "effect.min_overlap=0.99")
    assert status == 3
    assert "Poor overlap" in results["refusal"]


def test_a_users_file_is_never_replaced(study, capsys):
    user_file = study.parent / "out" / "coordinates.csv"
    user_file.parent.mkdir()
    user_file.write_text("mine")
    status, _ = run_study_command(study)
    assert status == 2
    assert "could replace it" in capsys.readouterr().err
    assert user_file.read_text() == "mine"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("subspace.k_feature=2", "subspace: unknown key 'k_feature'. Did you mean 'k_features'"),
        ("concept.x=1", "Did you mean 'concepts'"),
        ("subspace.pooling=max", "subspace.pooling is 'max'"),
        ("subspace.method=pair_pca", "Did you mean 'minimal_pair_pca'"),
        ("subspace.k_features=500", "rank"),
        ("subspace.k_features=40", "rank"),
        ("subspace.layers=[7]", "blocks 0 to 2"),
        ("data.outcome=stars", "no column 'stars'"),
        ("data.outcome=word", "must hold numbers"),
        ("data.covariates=[y]", "also a covariate"),
        ("data.cluster=word", "2 clusters"),
        ("concepts.praise.pairs=lost.csv", "no file"),
        ("concepts.praise.positive=negative", "Too few pairs: 0"),
        ("effect.learner=forest", "Unknown learner"),
        ("model.name=./nowhere/at/all", "Cannot load the model"),
        ("seed", "key=value"),
    ],
)
def test_bad_input_gives_exit_status_two_before_weights_load(
    study, override, message, capsys, monkeypatch
):
    monkeypatch.delattr("causalab_concepts.models.loading.load_weights")
    assert run_study_command(study, override) == (2, None)
    assert message in capsys.readouterr().err


def test_a_repeated_key_is_rejected(study, capsys):
    study.write_text(study.read_text() + "seed: 1\nseed: 2\n")
    status, _ = run_study_command(study)
    assert status == 2
    assert "repeats the key 'seed'" in capsys.readouterr().err


def test_the_error_names_a_table_with_no_rows(study, capsys):
    (study.parent / "data.csv").write_text("text,y,shop\n")
    status, _ = run_study_command(study)
    assert status == 2
    assert "data.csv has a header and no rows" in capsys.readouterr().err


@pytest.mark.download
def test_the_demo_recovers_its_effect(tmp_path):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    effect = results["effects"]["respect"]
    assert effect["per_edit"]["ci_low"] < 0.5 < effect["per_edit"]["ci_high"]
    assert effect["unadjusted"]["per_edit"]["ci_low"] > 1
    assert "Synthetic" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "excluded_libraries"),
    [
        (
            ["-m", "causalab_concepts", "--help"],
            "torch|transformers|nnsight|numpy|pandas|pydantic",
        ),
        (["-c", "from causalab_concepts import estimate_effect"], "torch|transformers|nnsight"),
    ],
)
def test_no_library_is_imported_until_it_is_needed(arguments, excluded_libraries):
    command = [sys.executable, "-X", "importtime", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0
    assert "causalab_concepts" in process.stderr
    assert not re.search(rf"\| +({excluded_libraries})\b", process.stderr)


def test_help_does_not_depend_on_docstrings():
    command = [sys.executable, "-OO", "-m", "causalab_concepts", "run", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "run a study file" in process.stdout


def test_trimming_the_cache_keeps_recent_entries_and_the_users_files(
    tiny_model_path, tmp_path, capsys
):
    encoders = []
    cache_directories = []
    for layer, age_in_days in enumerate((9, 5, 7)):
        encoder = cc.Encoder(tiny_model_path, [layer], cache=tmp_path, progress=False)
        encoder.encode(["the cat", "a dog"])
        cache_directory = encoder.store().directory
        timestamp = time.time() - age_in_days * SECONDS_PER_DAY
        os.utime(next(cache_directory.iterdir()), (timestamp, timestamp))
        encoders.append(encoder)
        cache_directories.append(cache_directory)
    user_file = cache_directories[2] / "notes.txt"
    user_file.write_text("Mine.")
    encoders[0].encode(["the cat"])  # the oldest entry becomes the most recently used

    directory_names = [directory.name for directory in cache_directories]
    contents = cc.cache_contents(tmp_path)
    assert contents["part"].tolist() == directory_names
    entry_megabytes = contents["megabytes"][2]
    assert cc.trim_cache(tmp_path, days=6) == pytest.approx(entry_megabytes)

    assert main(["cache", str(tmp_path), "--megabytes", str(1.5 * entry_megabytes)]) == 0
    assert cc.cache_contents(tmp_path)["part"].tolist() == directory_names[:1]
    assert directory_names[0] in capsys.readouterr().out

    cc.trim_cache(tmp_path, 0)
    assert main(["cache", str(tmp_path)]) == 0
    assert list(tmp_path.rglob("*.*")) == [user_file]
    assert main(["cache", str(tmp_path), "--days", "-1"]) == 2
    assert main(["cache", str(user_file)]) == 2
