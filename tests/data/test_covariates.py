"""Inference of whether a covariate is numeric or categorical."""

import pytest
from data_tables import build_untyped_frame, read_data

import causalab_concepts as cc


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("zip", [2139, 60601, 94110]),
        ("area", [10027, 60601, 94110]),
        ("area", ["02139", "7", "12"]),
        ("storeId", [1, 2, 3]),
    ],
)
def test_category_codes_are_not_read_as_amounts(column, values):
    frame = build_untyped_frame(**{column: values})
    with pytest.raises(cc.InputError, match=r"data.categorical` or `data.numeric"):
        read_data(frame, covariates=[column])
    assert read_data(frame, categorical=[column]).column_summaries[1].levels == 3
    _, maximum = read_data(frame, numeric=[column]).column_summaries[1].range
    assert maximum == max(map(float, values))


def test_years_and_round_sums_are_amounts():
    frame = build_untyped_frame(year=[1999, 2005, 2020], income=[20000, 35000, 50000])
    summaries = read_data(frame, covariates=["year", "income"]).column_summaries
    assert [summary.range for summary in summaries] == [(1, 5), (1999, 2020), (2e4, 5e4)]
