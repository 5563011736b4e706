"""Confounding that a linear adjustment misses, and the limits on the number of rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import planted
import pytest
from edit_scenarios import CONCEPT_AXIS, assert_recovers_effect, fit_planted_subspace
from scipy.stats import ortho_group

import causalab_concepts as cc
from causalab_concepts.effects.riesz import batch


def test_a_quadratic_confounder_is_removed_in_a_rotated_space():
    rng = np.random.default_rng(0)
    rotation = ortho_group.rvs(24, random_state=0)
    latent = rng.normal(size=(2000, 24))
    confounder = latent[:, 1] ** 2 - 1
    latent[:, 0] += 0.6 * confounder
    y = latent[:, 0] + confounder + rng.normal(size=2000)
    activations = latent @ rotation
    subspace = planted.fit_planted_subspace(rotation[0], noise=0.02)

    effect = cc.estimate_effect(y, activations, subspace, scale="graded")
    assert_recovers_effect(effect.per_edit, 1, 0.08)
    assert_recovers_effect(effect.per_unit[0], 1, 0.08)
    assert "activation direction 1" in set(effect.get_audit().selected_features["name"])
    assert cc.estimate_effect(y, activations, subspace, learner="ridge").per_edit.ci_low > 1.5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["square", "product", "rare levels", "within groups"])
def test_confounding_through_the_covariates_is_removed(kind):
    rng = np.random.default_rng(1)
    groups = np.arange(2000) // 5
    covariates = pd.DataFrame(rng.normal(size=(2000, 2)) + rng.normal(size=(400, 2))[groups] / 2)
    ridge_covariates = covariates
    if kind == "product":
        confounder = covariates[0] * covariates[1]
    elif kind == "rare levels":
        levels = rng.zipf(1.2, 2000) % 400
        covariates = levels.astype(str)
        ridge_covariates = None
        confounder = rng.normal(size=400)[levels]
    else:
        confounder = covariates[0] ** 2
    activations = rng.normal(size=(2000, 24)) + np.outer(confounder, CONCEPT_AXIS)
    y = activations @ CONCEPT_AXIS + 2 * confounder + rng.normal(size=2000)
    fixed_effects = groups if kind == "within groups" else None
    subspace = fit_planted_subspace()

    effect = cc.estimate_effect(
        y, activations, subspace, covariates, scale="graded", fixed_effects=fixed_effects
    )
    assert_recovers_effect(effect.per_edit, 1, 0.08)
    assert_recovers_effect(effect.per_unit[0], 1, 0.08)
    ridge_effect = cc.estimate_effect(
        y, activations, subspace, ridge_covariates, learner="ridge", fixed_effects=fixed_effects
    )
    assert ridge_effect.per_edit.ci_low > 1


def test_too_few_rows_for_the_width_are_refused():
    y, activations, axis = planted.simulate_confounded_data(120, 400)
    with pytest.raises(cc.OverlapError, match="too few rows"):
        cc.estimate_effect(y, activations, planted.fit_planted_subspace(axis, noise=0.01))


def test_batches_give_the_estimate_of_the_full_sample(monkeypatch):
    y, activations, _ = planted.simulate_confounded_data(3000)
    subspace = fit_planted_subspace()
    options = {"fixed_effects": np.arange(3000) // 6, "weights": 1 + np.arange(3000) % 3}
    unbatched = cc.estimate_effect(y, activations, subspace, **options)
    monkeypatch.setattr(batch, "CONSTANTS", replace(batch.CONSTANTS, max_batch_rows=800))
    batched = cc.estimate_effect(y, activations, subspace, **options)

    comparisons = [
        (batched.per_edit, unbatched.per_edit),
        (batched.per_unit[0], unbatched.per_unit[0]),
    ]
    for actual, expected in comparisons:
        assert actual.estimate == pytest.approx(expected.estimate, abs=expected.se)
        assert actual.se == pytest.approx(expected.se, rel=0.2)
        assert actual != expected
    audit = batched.get_audit()
    assert audit.weights @ y == batched.per_edit.estimate
    assert np.bincount(audit.batches).tolist() == [750] * 4
    assert audit.penalties["batch"].tolist() == [0, 1, 2, 3]
