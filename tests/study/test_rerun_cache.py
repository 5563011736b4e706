"""A rerun loads its model only when the cache cannot answer."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import yaml
from tiny import build_model

import causalab_concepts as cc

RUN_WITHOUT_MODEL_LIBRARIES = """import sys
from causalab_concepts.cli import main
assert main(sys.argv[1:]) == 0
assert not {"torch", "transformers", "nnsight"} & set(sys.modules)"""


def read_reproducible_results(output_directory):
    """Return the sections of results.json that a rerun must reproduce exactly."""
    results = json.loads((output_directory / "results.json").read_text())
    return {key: results[key] for key in ("concepts", "effects", "inputs", "layers", "config")}


def count_report_spans(output_directory):
    return (output_directory / "report.html").read_text().count("<span")


@pytest.mark.slow
def test_a_rerun_imports_no_model_library_and_writes_the_same_report(study):
    output_directory = study.parent / "out"
    first_run = cc.run_study(study, output_directory, ["paper=true"], progress=False)
    expected_results = read_reproducible_results(output_directory)
    expected_span_count = count_report_spans(output_directory)
    assert expected_span_count > 20

    arguments = ["run", study, "paper=true", "--out", output_directory]
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_MODEL_LIBRARIES, *arguments], check=True)
    assert read_reproducible_results(output_directory) == expected_results
    assert count_report_spans(output_directory) == expected_span_count

    rerun = cc.run_study(study, output_directory, progress=False)
    pd.testing.assert_frame_equal(
        rerun.experiments.token_coordinates["praise"].rows,
        first_run.experiments.token_coordinates["praise"].rows,
    )
    (record_path,) = (output_directory / "cache" / "records").iterdir()
    assert not any(word in record_path.read_text() for word in ("good", "staff", "quick"))


@pytest.mark.slow
def test_the_model_is_loaded_on_every_cache_miss(study, tiny_model_path, loaded_model_configs):
    model_directory = shutil.copytree(tiny_model_path, study.parent / "model")
    config = yaml.safe_load(study.read_text())
    study.write_text(yaml.safe_dump(config | {"model": "model"}))
    output_directory = study.parent / "out"

    def estimate_per_edit(*overrides, expected_load_count):
        loaded_model_configs.clear()
        all_overrides = ["effect.learner=ridge", *overrides]
        results = cc.run_study(study, output_directory, all_overrides, progress=False)
        assert len(loaded_model_configs) == expected_load_count
        return results.effect.per_edit.estimate

    first_estimate = estimate_per_edit(expected_load_count=1)
    assert estimate_per_edit("title=Again", expected_load_count=0) == first_estimate

    shard_path = next(output_directory.glob("cache/*/*.safetensors"))
    shard_path.write_bytes(shard_path.read_bytes()[:-1] + b"?")
    assert estimate_per_edit(expected_load_count=1) == first_estimate

    record_path = next(output_directory.glob("cache/records/*"))
    record_path.write_text(record_path.read_text().replace('"mean"', '"last"'))
    assert estimate_per_edit(expected_load_count=1) == first_estimate
    assert estimate_per_edit(expected_load_count=0) == first_estimate

    assert estimate_per_edit("model.max_length=8", expected_load_count=1) != first_estimate

    build_model("bert", seed=1).save_pretrained(model_directory)
    assert estimate_per_edit(expected_load_count=1) != first_estimate
