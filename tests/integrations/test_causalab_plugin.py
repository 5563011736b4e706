"""Tests of the Hydra plugin that do not need causalab."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import planted
import pytest
from omegaconf import OmegaConf
from safetensors.numpy import load_file

import causalab_concepts as cc
from causalab_concepts.integrations.causalab_hydra import artifacts, hook

OTHER_HYDRA_PROGRAM = """
import sys, hydra
from hydra.core.global_hydra import GlobalHydra

@hydra.main()
def main(cfg):
    paths = GlobalHydra.instance().config_loader().get_search_path().get_path()
    print([entry.provider for entry in paths])
    print(*sorted(m for m in sys.modules if m.startswith(("torch", "numpy", "causalab"))))

main()
"""


def test_other_hydra_programs_find_the_plugin_and_are_unaffected(tmp_path):
    (tmp_path / "other.py").write_text(OTHER_HYDRA_PROGRAM)
    process = subprocess.run(
        [sys.executable, "other.py"], cwd=tmp_path, capture_output=True, text=True
    )
    providers, modules = process.stdout.splitlines()
    assert "concepts" not in providers
    plugin = ".integrations.causalab_hydra"
    module_suffixes = [
        "",
        ".core",
        ".core.display",
        ".integrations",
        plugin,
        f"{plugin}.search_path",
        ".version",
    ]
    assert modules.split() == [f"causalab_concepts{name}" for name in module_suffixes]


def test_a_changed_host_signature_stops_only_this_packages_methods():
    module = SimpleNamespace(main=lambda cfg: "ran", _dispatch_grid_or_single=lambda cfg, other: 0)
    hook.patch_subspace_dispatch(module)
    assert module.main(OmegaConf.create({"subspace": {"method": "pca"}})) == "ran"
    with pytest.raises(cc.InputError, match="bf15b35"):
        module.main(OmegaConf.create({"subspace": {"method": "minimal_pair_pca"}}))


def test_the_artifacts_are_those_that_the_host_reads(tmp_path):
    _, activations, direction = planted.simulate_confounded_data(50)
    subspace = cc.fit_subspace(*planted.simulate_pairs(direction), 2)
    cell_directory = tmp_path / "subspace" / "minimal_pair_pca_k2" / "entity"
    unset_fields = dict.fromkeys(
        ["prompt_spans", "pair_answers", "pair_spans", "pair_labels", "pair_cluster"]
    )
    texts = artifacts.CellTexts(
        prompts=["a"],
        prompt_answers=["b"],
        pairs=([], []),
        options={},
        prompt_labels=[0],
        values=["v"],
        periodic=False,
        **unset_fields,
    )
    artifacts.write_cell(cell_directory, subspace, activations, texts)
    artifacts.write_metadata(cell_directory, subspace, cell_directory, mode="single", layer=3)
    rotation = load_file(cell_directory / "rotation.safetensors")
    assert {name: (tensor.shape, tensor.dtype) for name, tensor in rotation.items()} == {
        "rotation_matrix": ((24, 2), np.float32),
        "explained_variance_ratio": ((2,), np.float32),
    }
    features = load_file(cell_directory / "features" / "training_features.safetensors")["features"]
    np.testing.assert_allclose(features, activations @ subspace.basis, atol=1e-5)
    metadata = json.loads((cell_directory / "metadata.json").read_text())
    assert metadata["method"] == "pca"
    assert metadata["concept_method"] == "minimal_pair_pca"
    (cell,) = artifacts.load_saved_cells(tmp_path, None, "entity")
    assert cell.name == "minimal_pair_pca_k2/entity"
    assert cell.texts == texts
    np.testing.assert_allclose(cell.activations, activations, atol=1e-6)
    np.testing.assert_allclose(cc.load_basis(cell_directory), subspace.basis, atol=1e-7)
    with pytest.raises(cc.InputError, match="Run the subspace analysis first"):
        artifacts.load_saved_cells(tmp_path, None, "number")
