"""Valid input is parsed exactly, and arbitrary input raises nothing but `InputError`."""

import numpy as np
import pandas as pd
from data_tables import build_untyped_frame, read_data, write_file
from hypothesis import given
from hypothesis import strategies as st

import causalab_concepts as cc

CELL_FRAGMENTS = [*"019,.-−%$¥()e+'\"\t;|x٣²９ \n\r\x1b", "NA", "yes", "inf", "1e999"]
ARBITRARY_CELLS = st.lists(st.sampled_from(CELL_FRAGMENTS), max_size=30).map("".join)
NUMBER_FORMATS = ["{:.2f}", "{:,.2f}", "${:,.2f}", "{:+.2f} €", "{:.9e}"]


def try_read_data(source, **settings):
    """Return the observations, or None if they are rejected. Any other exception propagates."""
    try:
        return read_data(source, **settings)
    except cc.InputError:
        return None


@given(st.lists(st.integers(1, 5), max_size=5), ARBITRARY_CELLS, st.sampled_from(",;\t"))
def test_any_table_keeps_its_valid_rows_or_is_rejected(
    tmp_path_factory, outcomes, arbitrary_rows, separator
):
    path = tmp_path_factory.getbasetemp() / "arbitrary.csv"
    texts = [f"row {index}" for index in range(len(outcomes))]
    valid_content = pd.DataFrame({"text": texts, "outcome": outcomes}).to_csv(
        sep=separator, index=False
    )
    if outcomes:
        data = read_data(write_file(path, valid_content))
        assert data.texts == texts
        assert data.outcome.tolist() == outcomes

    data = try_read_data(write_file(path, valid_content + arbitrary_rows))
    if data is not None:
        dropped_count = sum(map(len, data.dropped.values()))
        assert len(data.rows) + dropped_count == len(data.table.frame)
        assert data.texts[: len(texts)] == texts
        assert data.outcome.tolist()[: len(outcomes)] == outcomes


@given(
    st.lists(st.integers(-(10**8), 10**8), min_size=1, max_size=4),
    st.sampled_from(NUMBER_FORMATS),
    st.lists(ARBITRARY_CELLS, min_size=1, max_size=4),
)
def test_any_cells_parse_to_their_finite_values_or_are_rejected(
    cents, number_format, arbitrary_cells
):
    expected = [amount / 100 for amount in cents]
    valid_cells = [number_format.format(value) for value in expected]
    frame = build_untyped_frame(outcome=valid_cells, x=valid_cells)
    data = read_data(frame, numeric=["x"], missing=[])
    assert data.outcome.tolist()[: len(expected)] == expected
    assert data.covariates["x"].tolist()[: len(expected)] == expected

    data = try_read_data(build_untyped_frame(outcome=valid_cells + arbitrary_cells))
    if data is not None:
        assert np.isfinite(data.outcome).all()
        assert data.outcome.tolist()[: len(expected)] == expected

    frame = build_untyped_frame(outcome=arbitrary_cells, x=arbitrary_cells)
    data = try_read_data(frame, covariates=["x"])
    if data is not None:
        assert np.isfinite(data.outcome).all()
