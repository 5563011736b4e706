"""Against the real causalab at commit bf15b35, with gpt2."""

import json
import subprocess
import sys
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file

import causalab_concepts as cc

if not (find_spec("causalab") and find_spec("causalab.runner")):
    pytest.skip("the Hydra generation of causalab is not installed", allow_module_level=True)

from causalab.runner import helpers
from hydra import compose, initialize_config_dir

pytestmark = pytest.mark.download

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "causalab" / "hydra"
MONTHS_TASK = [
    "model=gpt2",
    "task=natural_domains_arithmetic_months",
    "+task.target_variable=entity",
]
MINIMAL_PAIR_PCA = [
    "+analysis=subspace",
    "subspace.method=minimal_pair_pca",
    "subspace.k_features=3",
]
NOUNS = ["dog", "cat", "author", "pilot", "doctor", "farmer", "teacher"]
NOUNS += ["student", "lawyer", "singer", "driver", "king", "girl", "boy"]


def run_host_subprocess(root, *arguments, prelude=""):
    """Run the host's command line, after any `prelude` code, and return the task's directory."""
    entry_point = ["-m", "causalab.runner.run_exp"]
    if prelude:
        code = f"{prelude}; runpy.run_module('causalab.runner.run_exp', None, '__main__', True)"
        entry_point = ["-c", code]
    command = [sys.executable, *entry_point, *arguments, f"experiment_root={root}"]
    process = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]
    return root / "months"


def run_host_in_process(root, *overrides):
    """Run the host's steps without a new interpreter, as a notebook would run them."""
    from causalab.runner.run_exp import _run_steps

    with initialize_config_dir(str(Path(helpers.__file__).parents[1] / "configs")):
        _run_steps(compose("config", [*MONTHS_TASK, f"experiment_root={root}", *overrides]))
    return root / "subspace" / "minimal_pair_pca_k3"


def read_json(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def host():
    """The host's task, dataset and model pipeline."""
    task, _ = helpers.resolve_task(
        "natural_domains_arithmetic", {"domain_type": "months"}, "entity"
    )
    dataset, _ = helpers.generate_datasets(
        task, 1000, 0, 0, enumerate_all=True, resample_variable="entity"
    )
    pipeline = helpers.load_pipeline("gpt2", task, 1, "cpu", "float32")
    return SimpleNamespace(task=task, dataset=dataset, pipeline=pipeline)


@pytest.fixture(scope="module")
def chain_directory(tmp_path_factory):
    return run_host_subprocess(
        tmp_path_factory.mktemp("chain"),
        f"--config-dir={EXAMPLE_DIRECTORY}",
        "--config-name=concepts_gpt2",
    )


def test_the_chain_from_one_yaml(chain_directory):
    metadata = read_json(chain_directory / "subspace/minimal_pair_pca_k3/entity/metadata.json")
    best_cell = read_json(chain_directory / "locate/interchange/results.json")["best_cell"]
    assert metadata["layer"] == best_cell["layer"]
    assert metadata["verdict"] != "none"
    assert (
        len(list((chain_directory / "path_steering").rglob("criteria/coherence/*/metrics.json")))
        == 2
    )
    results = read_json(chain_directory / "concept_dml/minimal_pair_pca_k3/entity/results.json")
    effect = results["effects"]["entity"]
    assert effect["per_sd"]["se"] > 0
    print(f"layer {metadata['layer']}, {metadata['verdict']}, per SD {effect['per_sd']}")


def test_the_hosts_interchange_on_our_featurizer_equals_ours(host):
    from causalab.neural.activations.interchange_mode import run_interchange_interventions

    from causalab_concepts.interchange.swaps import Swap

    dataset = host.dataset
    pipeline = host.pipeline
    base = [example["input"]["raw_input"] for example in dataset]
    source = [example["counterfactual_inputs"][0]["raw_input"] for example in dataset]
    interchange_task = cc.InterchangeTask(
        pipeline.model, base, source, " May", " June", tokenizer=pipeline.tokenizer
    )
    subspace = cc.fit_subspace(*interchange_task.activations([9]), 4)
    (target,) = helpers.build_targets_for_grid(pipeline, host.task, [9], ["last_token"])[0].values()
    featurizer = cc.to_featurizer(subspace, allow_rejected=True)
    target.flatten()[0].set_featurizer(featurizer)
    np.testing.assert_allclose(cc.load_basis(featurizer), subspace.basis, atol=1e-6)
    logits = run_interchange_interventions(pipeline, dataset[:16], target)["scores"][0][0]
    may, june = pipeline.tokenizer.encode(" May June")
    swap = Swap(cc.Site(9), subspace.basis[None])
    clean, swapped = interchange_task.run([swap], pairs=np.arange(16))[:, 0]
    np.testing.assert_allclose(logits[:, june] - logits[:, may], swapped, atol=1e-3)
    assert np.abs(swapped - clean).max() > 0.1
    print(f"largest gap {np.abs((logits[:, june] - logits[:, may]).numpy() - swapped).max():.1e}")


def test_the_hosts_pca_is_the_same_without_the_plugin(tmp_path_factory):
    arguments = [*MONTHS_TASK, "+analysis=subspace", "subspace.layers=[6]", "subspace.k_features=3"]
    hide_plugin = "import runpy, sys; sys.modules['causalab_concepts'] = None"
    with_plugin = run_host_subprocess(tmp_path_factory.mktemp("pca"), *arguments)
    without_plugin = run_host_subprocess(
        tmp_path_factory.mktemp("pca"), *arguments, prelude=hide_plugin
    )
    for name in ("rotation.safetensors", "features/raw_features.safetensors", "metadata.json"):
        path = Path("subspace/pca_k3/entity") / name
        assert (with_plugin / path).read_bytes() == (without_plugin / path).read_bytes()
    assert cc.load_basis(with_plugin / "subspace" / "pca_k3").shape == (768, 3)


@pytest.mark.parametrize("component", ["residual_stream", "mlp", "attention_head"])
def test_batched_prompts_of_unequal_length_match_the_hosts_unbatched_activations(component, host):
    from causalab.analyses.subspace.main import _build_targets_for_component
    from causalab.neural.activations.collect import collect_features

    from causalab_concepts.integrations.causalab_hydra.collection import (
        GridPoint,
        collect_cell_activations,
        locate_position_tokens,
    )
    from causalab_concepts.models.model_wrapper import ModelWrapper

    task = host.task
    pipeline = host.pipeline
    traces = [{"raw_input": "It was " + "very " * count + "cold in May"} for count in (0, 5, 2)]
    site = {"token_positions": ["last_token"], "token_position": "last_token", "heads": [3]}
    (target,) = _build_targets_for_component(pipeline, task, component, [4], **site)[0].values()
    (expected,) = collect_features(
        [{"input": trace} for trace in traces], pipeline, target.flatten(), 1
    ).values()
    network = ModelWrapper(pipeline.model, pipeline.tokenizer)
    inputs, _ = locate_position_tokens(
        network, traces, task.create_token_positions(pipeline)["last_token"]
    )
    cell = GridPoint(4, "last_token", 3 if component == "attention_head" else None)
    prompts = [trace["raw_input"] for trace in traces]
    activations = collect_cell_activations(network, inputs, prompts, [cell], component, True)
    np.testing.assert_allclose(activations[cell], expected, atol=1e-4)


def test_grids_and_modes(tmp_path):
    modes = "[{name:stream},{component_type:mlp},{component_type:attention_head,heads:[0,1]}]"
    grid = [
        "subspace.layers=[2,6]",
        "subspace.token_positions=[entity,number]",
        f"subspace.modes={modes}",
    ]
    directory = run_host_in_process(tmp_path, *MINIMAL_PAIR_PCA, *grid)
    for mode, cell_count in {"stream": 2, "mlp": 2, "attention_head": 4}.items():
        assert (
            len(read_json(directory / mode / "entity/grid_results.json")["scores_per_cell"])
            == cell_count
        )
        assert (directory / mode / "entity/heatmaps/test.pdf").stat().st_size
    results = read_json(directory / "stream/entity/grid_results.json")
    assert results["best_cell"]["token_position"] == "entity"
    assert "Too few pairs" in results["skipped"]["L2_number"]  # it comes before the month
    assert (directory / "stream/entity/layer_x_pos/L6_entity/rotation.safetensors").exists()


def test_pairs_that_are_not_minimal_are_refused(tmp_path):
    with pytest.raises(cc.InputError, match="Set it to `all`, or to one of: entity"):
        run_host_in_process(
            tmp_path, *MINIMAL_PAIR_PCA, "subspace.layers=[6]", "task.resample_variable=number"
        )


def test_pairs_and_outcomes_from_files_then_interchange_and_steering(tmp_path, host):
    sides = {
        "negative": [f"The {noun} near the car" for noun in NOUNS[:12]],
        "positive": [f"The {noun}s near the car" for noun in NOUNS[:12]],
    }
    pd.DataFrame(sides).to_csv(tmp_path / "pairs.csv")
    subspace_overrides = [
        "subspace.layers=[9]",
        "subspace.k_features=1",
        f"+subspace.minimal_pair_pca.pairs={tmp_path}/pairs.csv",
    ]
    run_host_in_process(tmp_path, *MINIMAL_PAIR_PCA[:2], *subspace_overrides)
    cell_name = "minimal_pair_pca_k1/entity"
    features_path = tmp_path / "subspace" / cell_name / "features/training_features.safetensors"
    z = load_file(features_path)["features"]
    prompts = [example["input"]["raw_input"] for example in host.dataset]
    pd.DataFrame({"text": prompts, "outcome": 2 * z[:, 0]})[::-1].to_csv(tmp_path / "y.csv")
    run_host_in_process(
        tmp_path,
        "+analysis=[concept_interchange,concept_dml,concept_steering]",
        "concept_interchange.negative_answer=' is'",
        "concept_interchange.positive_answer=' are'",
        f"concept_dml.data={{path:{tmp_path}/y.csv}}",
        "+concept_dml.effect.min_overlap=0",
        "concept_steering.doses=[2]",
        "concept_steering.n_prompts=3",
    )
    results = read_json(tmp_path / "concept_interchange" / cell_name / "results.json")
    assert results["interchange"]["entity"]["subspace"]["recovered"] > 0.5
    effects = read_json(tmp_path / "concept_dml" / cell_name / "results.json")
    assert effects["stage2"]["theta"] == pytest.approx([2], abs=1e-3)
    assert "Interchange passed" in " ".join(effects["concepts"]["entity"]["reasons"])
    assert len(pd.read_csv(tmp_path / "concept_steering" / cell_name / "rewrites.csv")) == 6


def test_interchange_on_the_tasks_own_answers(chain_directory):
    run_host_in_process(chain_directory, "+analysis=concept_interchange")
    results = read_json(
        chain_directory / "concept_interchange/minimal_pair_pca_k3/entity/results.json"
    )
    assert results["interchange"]["entity"]["position"] == "span"


def test_a_basis_trained_by_the_hosts_das_loads(tmp_path):
    das_overrides = ["subspace.method=das", "subspace.layers=[10]", "subspace.das.training_epoch=1"]
    run_host_in_process(
        tmp_path,
        "+analysis=subspace",
        "subspace.k_features=2",
        "task.n_train=12",
        "task.n_test=2",
        *das_overrides,
    )
    basis = torch.tensor(cc.load_basis(tmp_path / "subspace" / "das_k2"))
    torch.testing.assert_close(basis.T @ basis, torch.eye(2))


def test_steering_a_many_valued_variable_along_its_manifold(tmp_path, host):
    answers = ",".join(f"' {month}'" for month in host.task.intervention_values)
    run_host_in_process(
        tmp_path,
        "+analysis=[subspace,concept_steering]",
        *MINIMAL_PAIR_PCA[1:],
        "subspace.layers=[9]",
        f"concept_steering.answers=[{answers}]",
        "concept_steering.n_prompts=2",
        "concept_steering.doses=[1]",
    )
    results = read_json(tmp_path / "concept_steering/minimal_pair_pca_k3/entity/results.json")
    assert [(row["end"], row["geometry"]) for row in results["analyses"]["paths"]["table"]] == [
        ("July", "linear"),
        ("July", "spline"),
    ]
    assert len(results["steering"]["entity"]["doses"]) == 2


def test_fixed_effects_from_a_file_reach_the_estimate(tmp_path, host):
    directory = run_host_in_process(
        tmp_path, *MINIMAL_PAIR_PCA, "subspace.layers=[6]", "subspace.token_positions=[entity]"
    )
    z = load_file(directory / "entity/features/training_features.safetensors")["features"][:, 0]
    prompts = [example["input"]["raw_input"] for example in host.dataset]
    shop = (z > np.median(z)).astype(int)
    table = {"text": prompts, "outcome": 2 * z + 100 * shop, "shop": shop}
    pd.DataFrame(table).to_csv(tmp_path / "y.csv")
    run_host_in_process(
        tmp_path,
        "+analysis=concept_dml",
        f"concept_dml.data={{path:{tmp_path}/y.csv,fixed_effects:shop}}",
        "+concept_dml.effect.min_overlap=0",
    )
    results = read_json(tmp_path / "concept_dml/minimal_pair_pca_k3/entity/results.json")
    assert results["effects"]["entity"]["per_unit"][0]["estimate"] == pytest.approx(2, abs=0.01)


def test_a_rejected_subspace_stops_the_hosts_own_analyses(tmp_path):
    chained = [
        "+analysis=[subspace,activation_manifold]",
        "activation_manifold.intrinsic_mode=parameter",
    ]
    rejected = ["subspace.method=random", "subspace.k_features=3", "subspace.layers=[6]"]
    with pytest.raises(cc.NoSubspaceError, match=r"report\.html"):
        run_host_in_process(tmp_path, *chained, *rejected)
    assert "none" in (tmp_path / "subspace/random_k3/entity/report.html").read_text()
    assert not list(tmp_path.glob("activation_manifold/**/metadata.json"))
    manifold_only = ["+analysis=activation_manifold", chained[1]]
    run_host_in_process(tmp_path, *manifold_only, "+activation_manifold.allow_rejected=true")
    assert list(tmp_path.glob("activation_manifold/**/metadata.json"))
    for analysis in (manifold_only, ["+analysis=path_steering"]):
        with pytest.raises(cc.NoSubspaceError):
            run_host_in_process(tmp_path, *analysis)
    run_host_in_process(tmp_path, *chained, *rejected, "+subspace.allow_rejected=true")


def test_a_study_file_gives_the_numbers_of_the_hosts_run(tmp_path, host):
    locations = ["near the car", "behind the house", "by the river", "in the garden"]
    combinations = list(product(NOUNS, locations))
    singular = [f"The {noun} {location}" for noun, location in combinations]
    plural = [f"The {noun}s {location}" for noun, location in combinations]
    pd.DataFrame({"negative": singular, "positive": plural}).to_csv(tmp_path / "pairs.csv")
    y = np.repeat([0, 1], 56) + np.random.default_rng(0).normal(0, 0.3, 112)
    observed = [text.replace("The", "Our") for text in singular + plural]
    pd.DataFrame({"text": observed, "outcome": y}).to_csv(tmp_path / "y.csv")
    run_host_in_process(
        tmp_path,
        "+analysis=[subspace,concept_dml]",
        "model.dtype=float32",
        "seed=0",
        "subspace.method=mean_difference",
        "subspace.layers=[9]",
        "subspace.k_features=1",
        f"+subspace.mean_difference.pairs={tmp_path}/pairs.csv",
        f"concept_dml.data={{path:{tmp_path}/y.csv}}",
        "+concept_dml.effect.min_overlap=0",
    )
    study = {
        "model": "gpt2",
        "subspace": {"method": "mean_difference", "layers": [9], "pooling": "last"},
        "concepts": {"entity": {"pairs": tmp_path / "pairs.csv"}},
        "data": {"path": tmp_path / "y.csv"},
        "effect": {"min_overlap": 0},
    }
    host_results = read_json(tmp_path / "concept_dml/mean_difference_k1/entity/results.json")
    expected = cc.run_study(study).to_dict()["effects"]["entity"]["per_edit"]
    assert host_results["effects"]["entity"]["per_edit"] == pytest.approx(expected, rel=1e-3)
