"""The script steps, called as causalab's workflow runner (commit 8e8d5d1) calls them."""

import importlib.util
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import planted
import pytest
import safetensors.numpy
import torch

import causalab_concepts as cc

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples/causalab/protocol"
WORKFLOW = json.loads((EXAMPLE_DIRECTORY / "workflow.json").read_text())
OUTCOME, ACTIVATIONS, DIRECTION = planted.simulate_confounded_data()


def write_harvest(path, values, layer=9):
    site = json.dumps({"component": "block_output", "layers": [layer]})
    header = {"model_key": "gpt2", "entries": json.dumps({"acts": {"slot": "acts", "site": site}})}
    path.parent.mkdir(exist_ok=True)
    safetensors.numpy.save_file({"acts": values[:, None].astype(np.float32)}, path, header)


@pytest.fixture
def root(tmp_path):
    for name, side in zip(("negative", "positive"), planted.simulate_pairs(DIRECTION), strict=True):
        write_harvest(tmp_path / "pairs" / f"{name}.safetensors", side)
    write_harvest(tmp_path / "examples" / "negative.safetensors", ACTIVATIONS)
    rows = [
        {"example_id": str(index), "value": value, "eligible": True}
        for index, value in enumerate(OUTCOME)
    ]
    rows[0] |= {"value": None, "eligible": False}
    (tmp_path / "examples" / "gap.json").write_text(json.dumps(rows))
    return tmp_path


def resolve_input(root, value):
    """Return the path that a workflow's file reference denotes, or any other value unchanged."""
    if not isinstance(value, dict):
        return value
    if "step" in value:
        return root / value["step"] / value["file"]
    return EXAMPLE_DIRECTORY / value["path"]


def load_step_module(step_name):
    """Execute the step's file outside its package, as the host does."""
    path = importlib.util.find_spec(WORKFLOW["steps"][step_name]["script"]["module"]).origin
    spec = importlib.util.spec_from_file_location(f"_step_{step_name}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def check_declared_output(path, declaration):
    assert path.stat().st_size
    if "keys" in declaration:
        assert set(declaration["keys"]) <= set(json.loads(path.read_text()))
    elif "columns" in declaration:
        assert set(declaration["columns"]) <= set(json.loads(path.read_text())[0])


def run_step(root, step_name, with_dataset=False, **overrides):
    """Run a step of the example workflow, and return the path of each output."""
    step = WORKFLOW["steps"][step_name]
    inputs = {}
    for name, value in step["inputs"].items():
        if with_dataset or name not in ("dataset", "split", "values"):
            inputs[name] = resolve_input(root, value)
    declarations = {}
    for slot, entry in step["outputs"].items():
        declarations[slot] = {"file": entry} if isinstance(entry, str) else entry
    outputs = {slot: root / step_name / entry["file"] for slot, entry in declarations.items()}
    load_step_module(step_name).main(inputs | overrides, outputs)
    for slot, declaration in declarations.items():
        check_declared_output(outputs[slot], declaration)
    return outputs


def read_verdict(outputs):
    return json.loads(outputs["verdict"].read_text())["verdict"]


def test_the_example_workflow(root):
    assert read_verdict(run_step(root, "diagnose")) == "clean"
    with safetensors.safe_open(run_step(root, "fit")["weight"], "np") as file:
        weight = file.get_tensor("weight")
        assert file.metadata() == {"k": "1"}
    assert weight.shape == (24, 1)
    assert weight.dtype == np.float32
    assert weight[:, 0] @ DIRECTION > 0.99
    np.testing.assert_array_equal(cc.load_basis(root / "fit" / "basis.safetensors"), weight)
    outputs = run_step(root, "decompose")
    coordinates, residual = (
        safetensors.numpy.load_file(path)[slot] for slot, path in outputs.items()
    )
    np.testing.assert_allclose(coordinates @ weight.T + residual, ACTIVATIONS, atol=1e-5)
    outputs = run_step(root, "dml")
    effect = json.loads(outputs["effects"].read_text())[0]
    assert effect["ci_low"] < 1 < effect["ci_high"]
    assert "1 left out for a missing outcome" in outputs["report"].read_text()


def test_inputs_may_be_tensors_path_strings_and_a_supplied_weight(root):
    outputs = run_step(
        root,
        "diagnose",
        weight=torch.tensor(DIRECTION)[:, None],
        negative=torch.tensor(planted.simulate_pairs(DIRECTION)[0])[:, None].bfloat16(),
        positive=str(root / "pairs" / "positive.safetensors"),
    )
    assert read_verdict(outputs) == "noisy"
    report = outputs["verdict"].with_name("report.html").read_text()
    assert "Not checked: the model and site of `negative`" in report


@pytest.mark.download
def test_the_example_dataset_on_gpt2(tmp_path):
    rows = json.loads((EXAMPLE_DIRECTORY / "data" / "agreement.json").read_text())
    train_rows = [row for row in rows if row["split"] == "train"]
    test_rows = [row for row in rows if row["split"] == "test"]
    encoder = cc.Encoder("openai-community/gpt2", [9], "last", progress=False)
    for step_name, split_rows in (("pairs", train_rows), ("examples", test_rows)):
        negative = encoder.encode([row["input"] for row in split_rows])
        positive = encoder.encode([row["counterfactual_inputs"][0] for row in split_rows])
        write_harvest(tmp_path / step_name / "negative.safetensors", np.asarray(negative))
        write_harvest(tmp_path / step_name / "positive.safetensors", np.asarray(positive))
    is_plural = np.array([row["base_answer"] == " are" for row in test_rows])
    outcome = is_plural + np.random.default_rng(0).normal(size=len(test_rows)) / 4
    gaps = [{"value": value} for value in outcome]
    (tmp_path / "examples" / "gap.json").write_text(json.dumps(gaps))
    assert read_verdict(run_step(tmp_path, "diagnose")) == "none"
    assert read_verdict(run_step(tmp_path, "diagnose", with_dataset=True)) != "none"
    outputs = run_step(tmp_path, "dml", with_dataset=True)
    effect = json.loads(outputs["effects"].read_text())[0]
    assert 0.6 < effect["ci_low"] < 1 < effect["ci_high"] < 1.5


def test_errors_are_converted_to_the_hosts_step_error(root, monkeypatch):
    host = SimpleNamespace(StepError=type("StepError", (ValueError,), {}))
    monkeypatch.setitem(sys.modules, "causalab.io.step_io", host)
    with pytest.raises(host.StepError, match="Did you mean 'method'"):
        run_step(root, "fit", methd="pca")


def test_invalid_inputs_and_a_rejected_subspace_are_refused(root):
    with pytest.raises(cc.InputError, match="Did you mean 'method'"):
        run_step(root, "fit", methd="pca")
    with pytest.raises(cc.InputError, match="5 rows for 2000"):
        run_step(root, "dml", outcome=[{"value": 1}] * 5)
    write_harvest(root / "examples" / "negative.safetensors", ACTIVATIONS, layer=3)
    with pytest.raises(cc.InputError, match="one model and site"):
        run_step(root, "dml")
    write_harvest(
        root / "pairs" / "positive.safetensors", planted.simulate_pairs(DIRECTION, seed=1)[0]
    )
    with pytest.raises(cc.NoSubspaceError):
        run_step(root, "fit")
    assert read_verdict(run_step(root, "diagnose")) == "none"
