import numpy as np
import planted
import pytest

import causalab_concepts as cc

U, V, W = planted.draw_orthonormal_axes(40, 3)
NEGATIVE, POSITIVE = planted.simulate_pairs(U)


@pytest.mark.parametrize("method", ["minimal_pair_pca", "mean_difference"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_constant_edit_is_recovered_with_its_sign(method, sign):
    subspace = cc.fit_subspace(*planted.simulate_pairs(sign * U), method=method)
    assert subspace.basis[:, 0] @ (sign * U) > 0.99
    assert subspace.verdict == "clean"


def test_the_fit_is_invariant_to_the_order_of_the_pairs():
    negative, positive = planted.simulate_pairs(U, noise=0.3)
    order = np.random.default_rng(0).permutation(100)
    original = cc.fit_subspace(negative, positive)
    permuted = cc.fit_subspace(negative[order], positive[order])
    np.testing.assert_allclose(original.half_bases, permuted.half_bases, atol=1e-6)
    assert original.reasons == permuted.reasons


@pytest.mark.parametrize(
    ("negative", "positive", "message"),
    [
        (NEGATIVE[:5], POSITIVE[:5], "Too few pairs"),
        (NEGATIVE, NEGATIVE, "Too few pairs: 0"),
        (np.tile(NEGATIVE[:4], (9, 1)), np.tile(POSITIVE[:4], (9, 1)), "Too few pairs: 4"),
        (NEGATIVE, POSITIVE[:-1], "one pair"),
        (NEGATIVE, np.where(POSITIVE > 3, np.nan, POSITIVE), "missing or infinite"),
    ],
)
def test_invalid_pairs_are_rejected(negative, positive, message):
    with pytest.raises(cc.InputError, match=message):
        cc.fit_subspace(negative, positive, k=1)


def test_k_above_the_rank_of_the_differences_is_rejected():
    with pytest.raises(cc.InputError, match="rank 1"):
        cc.fit_subspace(NEGATIVE, NEGATIVE + U, k=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "`k` must be an integer of at least 1.*got 0"),
        ({"method": "minimal_pca"}, "Did you mean 'minimal_pair_pca'"),
        ({"splits": 1}, "`splits` must be at least 2, got 1"),
        ({"layers": "all"}, "`layers` must be one of .* got 'all'"),
        ({"layers": "each"}, "`layers` must be .* for plain arrays, got 'each'"),
        ({"layer": 0}, "`layer` needs"),
        ({"layers": "best", "layer": 0, "best_layers": 2}, "`best_layers` must be 1.*got 2"),
        ({"best_layers": 2}, "`best_layers` needs a search"),
        ({"scores": np.ones(99)}, r"scores must have shape \(100,\).*got \(99,\)"),
        ({"nuisances": {"anger": np.r_[0, np.inf, np.ones(98)]}}, "anger must be finite.*row 1"),
        ({"texts": (["a"] * 99, ["b"] * 99)}, r"`texts` must hold 100 .* \(2, 99\)"),
        ({"texts": (["a"] * 100, [7] * 100)}, "`texts` must hold strings, got 7"),
        ({"method": U[:, None], "k": 2}, "`k` must equal .* 1, got 2"),
        ({"method": U[:, None], "splits": 4}, "`splits` must be omitted.*got 4"),
        ({"method": U[:, None], "options": {"penalty": 1}}, "`options` must be omitted"),
        ({"method": U[1:, None]}, "40 dimensions, got 39"),
        ({"method": np.c_[U, U]}, "linearly dependent"),
    ],
)
def test_an_invalid_argument_is_named_in_the_error(arguments, message):
    with pytest.raises(cc.InputError, match=message):
        cc.fit_subspace(NEGATIVE, POSITIVE, **arguments)


def test_auto_method_selects_the_mean_difference_under_high_variance_noise(rng):
    negative, positive = planted.simulate_pairs(U, 400)
    positive = positive + np.outer(rng.normal(scale=2, size=400), V)
    pca_subspace = cc.fit_subspace(negative, positive, method="minimal_pair_pca")
    assert pca_subspace.verdict == "none"
    with pytest.raises(cc.NoSubspaceError, match="Set `method: mean_difference`"):
        pca_subspace.admitted()

    auto_subspace = cc.fit_subspace(negative, positive)
    assert auto_subspace.method == "mean_difference"
    assert auto_subspace.verdict == "clean"
    assert auto_subspace.basis[:, 0] @ U > 0.95
    assert cc.fit_subspace(NEGATIVE, POSITIVE).method == "minimal_pair_pca"
    assert cc.fit_subspace(negative, positive, k=2).diagnostics.alignment.pair_classifier == 1


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_auto_k_recovers_the_planted_rank(rank, rng):
    negative, positive = planted.simulate_pairs(2 * U, 200)
    positive += rng.normal(size=(200, rank)) @ np.array([U, V, W])[:rank]
    assert cc.fit_subspace(negative, positive, k="auto").k == rank


def test_a_supplied_basis_is_tested_without_refitting():
    assert cc.fit_subspace(NEGATIVE, POSITIVE, method=-U[:, None]).verdict == "noisy"
    assert cc.fit_subspace(NEGATIVE, POSITIVE, method=V[:, None]).verdict == "none"
