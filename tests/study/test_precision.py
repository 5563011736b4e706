"""`precision: auto` selects bfloat16 only if a trial shows that it keeps the results."""

import re
from collections import defaultdict

import numpy as np
import pytest

import causalab_concepts as cc
from causalab_concepts.study import precision

FAST_SETTINGS = ["effect.learner=ridge", "subspace.layers=[1]"]


@pytest.fixture(autouse=True)
def lower_trial_thresholds(monkeypatch):
    """Make the tiny study count as large, on hardware that has bfloat16."""
    monkeypatch.setattr(precision, "TRIAL_ROW_COUNT", 400)
    monkeypatch.setattr(precision, "MIN_TEXT_RATIO", 1)
    monkeypatch.setattr(precision, "MIN_OPERATIONS", defaultdict(int))
    monkeypatch.setattr(precision, "has_native_bfloat16", lambda device: True)


def run_with_cache(study_path, *overrides):
    output_directory = study_path.parent / "out"
    return cc.run_study(study_path, output_directory, [*FAST_SETTINGS, *overrides], progress=False)


@pytest.mark.slow
def test_auto_selects_bfloat16_if_the_estimate_is_stable(study, loaded_model_configs):
    auto_results = run_with_cache(study, "paper=true", "model.precision=auto")
    float32_results = run_with_cache(study, "paper=true", "model.precision=float32")
    assert auto_results.source.dtype == "bfloat16"
    assert auto_results.config["model"]["precision"] == "bfloat16"
    assert "ran in bfloat16" in auto_results.run.notes[0]
    assert float32_results.source.dtype == "float32"
    assert float32_results.run.notes == []
    reference = float32_results.effect.per_edit
    shift = abs(auto_results.effect.per_edit.estimate - reference.estimate)
    assert 0 < shift < 0.1 * reference.se

    loaded_model_configs.clear()
    assert run_with_cache(study, "paper=true").run.notes == auto_results.run.notes
    assert not loaded_model_configs
    run_with_cache(study, "paper=true", "seed=1")  # other results need another trial
    assert [model.precision for model in loaded_model_configs] == ["auto"]


@pytest.mark.slow
@pytest.mark.parametrize(("noise_sd", "reason"), [(0.02, "of its SE"), (3, "Stage 1|no effect")])
def test_auto_keeps_float32_if_the_results_change(study, monkeypatch, noise_sd, reason):
    postprocess = cc.Encoder._postprocess_states
    rng = np.random.default_rng(0)

    def add_noise_and_postprocess(encoder, activations):
        scale = 0 if encoder.network.dtype == "float32" else noise_sd
        noise = rng.normal(0, scale, activations.shape).astype(np.float32)
        return postprocess(encoder, activations + noise)

    monkeypatch.setattr(cc.Encoder, postprocess.__name__, add_noise_and_postprocess)
    results = run_with_cache(study)
    assert results.source.dtype == "float32"
    assert any(re.search(f"ran in float32.*(?:{reason})", note) for note in results.run.notes)


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("MIN_OPERATIONS", precision.MIN_OPERATIONS),
        ("MIN_TEXT_RATIO", 4),
        ("has_native_bfloat16", lambda device: False),
    ],
)
def test_auto_runs_no_trial_that_could_not_save_time(study, monkeypatch, attribute, value):
    monkeypatch.setattr(precision, attribute, value)
    results = cc.run_study(study, None, ["effect.learner=ridge"], progress=False)
    assert results.source.dtype == "float32"
    assert results.run.notes == []
