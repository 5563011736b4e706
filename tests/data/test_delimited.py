"""Separators and quoting in CSV and TSV files."""

import pandas as pd
import pytest
from data_tables import read_data, write_file
from hypothesis import given
from hypothesis import strategies as st

import causalab_concepts as cc
from causalab_concepts.data.pairs import read_pairs
from causalab_concepts.data.pairs_spec import PairsSpec
from causalab_concepts.data.tables import read_table


def test_an_unclosed_quote_merges_no_rows(tmp_path):
    texts = [f"text {index}" for index in range(100)]
    texts[10] = '"Opened'
    texts[60] = 'closed"'
    tsv = "text\toutcome\n" + "".join(f"{text}\t{index}\n" for index, text in enumerate(texts))
    assert read_data(write_file(tmp_path / "a.tsv", tsv)).texts == texts
    with pytest.raises(cc.InputError, match="line 12 would join"):
        read_data(write_file(tmp_path / "a.csv", tsv.replace("\t", ",")))
    multiline_path = write_file(tmp_path / "b.csv", 'text,outcome\n"one, two\nthree",1\nfour,2\n')
    assert read_data(multiline_path).texts == ["one, two\nthree", "four"]


@given(
    st.lists(st.text(st.sampled_from("ab ,;\t|\"\n'é"), min_size=1), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_any_text_round_trips_with_any_separator(tmp_path_factory, texts, separator):
    texts = [f"x{text}".strip() for text in texts]
    path = tmp_path_factory.mktemp("any") / "a.csv"
    pd.DataFrame({"text": texts, "outcome": 1}).to_csv(path, sep=separator, index=False)
    assert read_data(path).texts == texts


def test_quotes_in_an_unquoted_tsv_are_literal(tmp_path):
    path = write_file(tmp_path / "a.csv", 'text\toutcome\n"Great" food\t1\n"Hm\t2\nok\t3\n')
    assert read_data(path).texts == ['"Great" food', '"Hm', "ok"]


def test_a_single_column_may_hold_unquoted_commas(tmp_path):
    path = tmp_path / "texts.csv"
    path.write_text('text\nYes, please\n"No; thanks"\n')
    assert read_table(path, ["text"]).frame["text"].tolist() == ["Yes, please", "No; thanks"]


def test_concatenated_files_may_each_have_a_byte_order_mark(tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_bytes('"negative","positive"\nbad,good\n'.encode("utf-8-sig") * 2)
    assert read_pairs(PairsSpec(pairs=path)).negative == ["bad", "bad"]
