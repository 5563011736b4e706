"""Several concepts in one fit, and concepts that are refused."""

import numpy as np
import pandas as pd
import planted
import pytest
from edit_scenarios import CONCEPT_AXIS, fit_planted_subspace
from studies import run_study_command

import causalab_concepts as cc


def find_orthogonal_direction(vectors):
    _, _, right_singular_vectors = np.linalg.svd(vectors)
    return right_singular_vectors[-1]


def test_each_concept_is_estimated_or_refused_independently():
    y, activations, _ = planted.simulate_confounded_data()
    constant_axis = find_orthogonal_direction(planted.draw_orthonormal_axes(24, 2))
    used_axes = np.vstack(
        [CONCEPT_AXIS, constant_axis, planted.draw_orthonormal_axes(24, 5, seed=3)]
    )
    subspaces = {
        "real": fit_planted_subspace(),
        "absent": cc.fit_subspace(*np.random.default_rng(0).normal(size=(2, 50, 24))),
        "faint": planted.fit_planted_subspace(
            find_orthogonal_direction(used_axes), noise=1.2, count=400
        ),
        "constant": planted.fit_planted_subspace(constant_axis, noise=0),
    }
    verdicts = [subspace.verdict for subspace in subspaces.values()]
    assert verdicts == ["clean", "none", "noisy", "clean"]
    projected = activations - np.outer(activations @ constant_axis, constant_axis)
    with pytest.raises(cc.OverlapError, match="No effect of constant"):
        cc.estimate_effect(y, projected, subspaces)["constant"]

    del subspaces["constant"]
    joint = cc.estimate_effect(y, activations, subspaces)
    single = cc.estimate_effect(y, activations, subspaces["real"])
    assert dict(joint["real"].per_edit) == pytest.approx(dict(single.per_edit), rel=1e-4)
    is_exploratory = {name: concept.exploratory for name, concept in joint.concepts.items()}
    assert is_exploratory == {"real": False, "faint": True}
    with pytest.raises(cc.NoSubspaceError):
        joint["absent"]


def test_a_study_reports_the_concepts_that_pass(study):
    unrelated_texts = pd.read_csv(study.parent / "data.csv")["text"][3:103].to_numpy()
    unrelated_pairs = pd.DataFrame(unrelated_texts.reshape(50, 2), columns=["negative", "positive"])
    unrelated_pairs.to_csv(study.parent / "no.csv")
    _, single_results = run_study_command(study)
    status, results = run_study_command(study, "concepts.other.pairs=no.csv")

    assert status == 0
    assert list(results["stage2"]["refused"]) == ["other"]
    expected = single_results["effects"]["praise"]["per_edit"]
    assert results["effects"]["praise"]["per_edit"] == pytest.approx(expected, rel=1e-2)
    report = (study.parent / "out" / "report.html").read_text()
    assert "No effect was estimated for it" in report
    assert "attenuates the estimate to about" in report


def test_oblique_concepts_are_solved_jointly():
    rng = np.random.default_rng(0)
    first_axis, orthogonal_axis = planted.draw_orthonormal_axes(24, 2)
    second_axis = 0.8 * first_axis + 0.6 * orthogonal_axis
    z = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 3000)
    complement_projector = (
        np.eye(24) - np.outer(first_axis, first_axis) - np.outer(orthogonal_axis, orthogonal_axis)
    )
    remainder = (
        rng.normal(size=(3000, 22))
        @ planted.draw_orthonormal_axes(24, 24)[:22]
        @ complement_projector
    )
    activations = z @ [first_axis, second_axis] + remainder
    subspaces = {
        "a": planted.fit_planted_subspace(first_axis, noise=0.01),
        "b": planted.fit_planted_subspace(second_axis, noise=0.01),
    }
    effect = cc.estimate_effect(z[:, 0] + rng.normal(size=3000), activations, subspaces)

    assert effect["a"].per_edit.estimate == pytest.approx(1, abs=0.08)
    assert effect["b"].per_edit.estimate == pytest.approx(0, abs=0.08)
    assert effect.exploratory
    assert effect["a"].joint_p_value < 1e-6 < effect["b"].joint_p_value
    independent_se = np.hypot(effect["a"].per_edit.se, effect["b"].per_edit.se)
    assert effect.contrast({"a": 1, "b": -1}).se > independent_se
    exported = effect.to_doubleml()
    np.testing.assert_allclose(exported.coef, effect.theta, atol=1e-9)
    np.testing.assert_allclose(
        exported.se**2 * effect.fit.inflation,
        np.diag(effect.regression.sampling_covariance),
        atol=1e-9,
    )
