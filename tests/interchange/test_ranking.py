"""The first-order estimates by which sites are ranked."""

import pandas as pd
import pytest
from interchange_tasks import build_tiny_task

import causalab_concepts as cc


def test_the_first_order_estimate_is_exact_where_the_model_is_linear():
    ranked = cc.rank_sites(build_tiny_task(), ["last"], "mean_difference")
    assert ranked.estimates["estimate"][0] == pytest.approx(ranked[0].log_odds_ratio, rel=1e-3)


@pytest.mark.parametrize("position", ["last", "span", "all"])
def test_a_gradient_through_the_suffix_equals_one_through_whole_texts(position):
    task = build_tiny_task().at(position)
    options = {"layers": [0, 1], "method": "full", "component": ["residual_stream", "mlp"]}
    suffix_estimates = cc.rank_sites(task, **options).estimates
    assert task.network.supports_forks
    assert suffix_estimates["estimate"].abs().max() > 0.01
    task.network.supports_forks = False
    whole_text_estimates = cc.rank_sites(task, **options).estimates
    pd.testing.assert_frame_equal(suffix_estimates, whole_text_estimates, rtol=1e-3)
