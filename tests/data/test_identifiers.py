"""Spellings of one group are merged, and distinct groups are not."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from data_tables import build_frame, build_untyped_frame, read_data, write_rows
from pyarrow import parquet

import causalab_concepts as cc
from causalab_concepts.data.panels import read_panel


@pytest.mark.parametrize(
    ("labels", "expected_count"),
    [
        (["aB3x", "Ab3X", "ab3x"], 3),
        (["acct0a", "acct0A"], 2),
        (["North", "NORTH ", "north."], 1),
        (["McDonald", "mcdonald", "p01", "P01"], 2),
    ],
)
def test_codes_are_case_sensitive_and_words_are_not(labels, expected_count):
    data = read_data(build_untyped_frame(sender=labels), cluster="sender")
    assert len(set(data.cluster["sender"])) == expected_count


def test_na_is_not_a_cluster_unless_declared():
    frame = build_untyped_frame(sender=["a", "NA"])
    with pytest.raises(cc.InputError, match="'NA' means no value"):
        read_data(frame, cluster="sender")
    data = read_data(frame, cluster="sender", missing=[])
    assert len(set(data.cluster["sender"])) == 2


def test_large_integer_ids_stay_distinct_or_are_rejected(tmp_path):
    ids = [2**60 + 1, 2**60 + 2, None]
    table = pa.table({"text": list("abc"), "outcome": [1, 2, None], "user": ids})
    parquet.write_table(table, tmp_path / "data.parquet")
    clusters = read_data(tmp_path / "data.parquet", cluster="user").cluster["user"]
    assert clusters.tolist() == [str(user) for user in ids[:2]]
    rounded = write_rows(tmp_path / "data.csv", [table.column_names, ["a", 1, "1.15292E+18"]])
    for source in (table.to_pandas(), rounded):
        with pytest.raises(cc.InputError, match=r"'user'.*lost its last digits"):
            read_data(source, cluster="user")


@pytest.mark.parametrize(
    ("labels", "expected_groups"),
    [
        (["İzmir", "İZMİR", "izmir", "Diyarbakır", "DİYARBAKIR"], [0, 0, 0, 1, 1]),
        (["Iğdır", "IĞDIR", "ığdır"], [0, 0, 0]),
        (["Kır", "KIR", "Kir", "KİR"], [0, 0, 1, 1]),
        (["North", "\u200bNorth", "Nor\u00adth\u200e ", "\ufeffNORTH", "South"], [0, 0, 0, 0, 1]),
        (["aB3x", "aB3x\u200b", "Ab3X"], [0, 0, 1]),
        (["12", "12.0", "13"], [0, 0, 1]),
        (["1", "1.0", "1.1", "1.10"], [0, 1, 2, 3]),
    ],
)
def test_equivalent_spellings_share_a_group(labels, expected_groups):
    groups = read_data(build_frame(city=labels), subgroup="city").subgroup
    assert pd.factorize(groups)[0][: len(labels)].tolist() == expected_groups


def test_equivalent_unicode_matches_in_names_levels_numbers_and_units():
    frame = build_frame(outcome=["KATILMIYORUM", "Katılıyorum\u200f"], age=["\u200e18", "40"])
    frame = frame.rename(columns={"age": "\u200bage"})
    frame.loc[2, "text"] = "\u200b"
    levels = {"outcome": ["Katılmıyorum", "KATILIYORUM"]}
    data = read_data(frame, levels=levels, covariates=["age"])
    assert data.outcome[:2].tolist() == [0, 1]
    assert data.covariates["age"][:2].tolist() == [18, 40]
    assert data.dropped["empty_text"] == [3]
    units = pd.DataFrame({"unit": np.repeat(["Kır", "Kir", "Van"], 2), "time": [1, 2] * 3})
    panel = read_panel(units, "unit", "time", [], "Kır", 2, None)
    assert np.array(panel.units)[panel.treated].tolist() == ["Kır"]
