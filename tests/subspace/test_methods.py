"""The baseline methods `pca` and `random`, and methods from other packages."""

import numpy as np
import planted
import pytest
from sklearn.decomposition import PCA

import causalab_concepts as cc

PLUGIN_SOURCE = """
import numpy as np

def fit_median(pairs, k, scale=1):
    return scale * np.median(pairs.differences, axis=0)[:, None]
"""
CONCEPT_AXIS = planted.draw_orthonormal_axes(32, 32)[0]


def test_pca_equals_that_of_scikit_learn_on_both_sides():
    negative, positive = planted.simulate_pairs(6 * CONCEPT_AXIS)
    expected = PCA(2).fit(np.vstack([negative, positive])).components_
    subspace = cc.fit_subspace(negative, positive, k=2, method="pca")
    np.testing.assert_allclose(np.abs(expected @ subspace.basis), np.eye(2), atol=1e-6)


def test_a_random_subspace_is_rejected_and_determined_by_the_seed():
    negative, positive = planted.simulate_pairs(CONCEPT_AXIS)
    subspace = cc.fit_subspace(negative, positive, method="random", seed=0)
    same_seed = cc.fit_subspace(negative, positive, method="random", seed=0)
    other_seed = cc.fit_subspace(negative, positive, method="random", seed=1)
    assert {subspace.verdict, same_seed.verdict, other_seed.verdict} == {"none"}
    assert (subspace.basis == same_seed.basis).all()
    assert (subspace.basis != other_seed.basis).all()


def test_another_package_adds_a_method_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "median_plugin.py").write_text(PLUGIN_SOURCE)
    metadata_directory = tmp_path / "median_plugin-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: median-plugin\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(
        "[causalab_concepts.methods]\nmedian = median_plugin:fit_median\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    concept_axis = planted.draw_orthonormal_axes(40, 3)[0]
    negative, positive = planted.simulate_pairs(concept_axis)
    subspace = cc.fit_subspace(negative, positive, method="median", options={"scale": -3})
    assert "median" in cc.available_methods()
    assert subspace.basis[:, 0] @ concept_axis > 0.99
    with pytest.raises(cc.InputError, match="It takes scale"):
        cc.fit_subspace(negative, positive, method="median", options={"size": 1})


@pytest.mark.parametrize("name", ["pca", "auto"])
def test_a_built_in_method_cannot_be_replaced(name):
    with pytest.raises(cc.InputError, match="built-in method"):
        cc.register_method(name, lambda pairs, k: pairs.differences[:k].T)
