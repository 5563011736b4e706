"""Experiments that show a few fixed texts to many people."""

import numpy as np
import pandas as pd
import pytest
from edit_scenarios import assert_recovers_effect, encode_texts, fit_respect_subspace

import causalab_concepts as cc

pytestmark = pytest.mark.download


def build_vignette(is_polite, is_late, is_library):
    news = (
        "the book you reserved has arrived"
        if is_library
        else "the parking fine from Mill Lane stands"
    )
    detail = "This was logged in November." if is_late else "The office is open on weekdays."
    opening = "Dear resident," if is_polite else "Look,"
    request = "Please" if is_polite else "Just"
    return f"{opening} {news}. {detail} {request} call the office."


@pytest.mark.parametrize("factor_count", [1, 3])
def test_a_factorial_design_gives_the_difference_in_cell_means(factor_count):
    rng = np.random.default_rng(0)
    is_varied = np.arange(3) < factor_count
    factors = (rng.random((1200, 3)) < [0.3, 0.5, 0.6]) & is_varied
    y = factors @ [1, -2, 3] + rng.normal(size=1200)
    vignettes = [build_vignette(*row) for row in factors]
    effect = cc.estimate_effect(
        y, encode_texts(*vignettes), fit_respect_subspace(), allow_rejected=True
    )

    frame = pd.DataFrame(factors.astype(int)).assign(y=y)
    cells = frame.groupby([0, 1, 2])["y"].agg(["mean", "sem"])
    mean_differences = cells.loc[1, "mean"] - cells.loc[0, "mean"]
    expected_se = 2 * np.linalg.norm(cells["sem"]) / len(cells)
    assert effect.per_edit.estimate == pytest.approx(mean_differences.mean())
    assert effect.per_edit.se == pytest.approx(expected_se, rel=0.02)
    assert_recovers_effect(effect.per_edit, 1, 0.2)
    assert "fixed design" in effect.notes[0]
    assert "assigned at random" in effect._repr_html_()


def test_two_arms_that_differ_in_another_concept_are_refused():
    arms = np.arange(200) % 2
    vignettes = [build_vignette(is_polite=False, is_late=False, is_library=arm) for arm in arms]
    y = arms + np.sin(np.arange(200))
    with pytest.raises(cc.OverlapError, match="no two differ in concept alone"):
        cc.estimate_effect(y, encode_texts(*vignettes), fit_respect_subspace(), allow_rejected=True)
