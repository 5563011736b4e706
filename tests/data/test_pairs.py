"""The wide, long and text-file layouts of pairs."""

import pandas as pd
import pytest
from data_tables import write_file

import causalab_concepts as cc
from causalab_concepts.data.pairs import read_pairs
from causalab_concepts.data.pairs_spec import PairsSpec


def test_the_three_layouts_of_pairs_agree(tmp_path):
    negative = ["bad a", "same", "", "bad b"]
    positive = ["good a", "same", "good", "good b"]
    wide_frame = pd.DataFrame(
        {"negative": negative, "positive": positive, "low": 1, "high": [3, 0, 0, 5]}
    )
    long_frame = pd.DataFrame(
        {
            "key": [0, 1, 2, 3, 3, 2, 1, 0, 9],
            "side": ["Neg"] * 4 + ["POS"] * 5,
            "text": [*negative, *positive[::-1], "alone"],
            "rating": [1, 1, 1, 1, 5, 0, 0, 3, 0],
        }
    )
    negative_path = write_file(tmp_path / "negative.txt", "\n".join(negative) + "\n\n")
    positive_path = write_file(tmp_path / "positive.txt", "\n".join(positive) + "\n\n")
    text_file_spec = PairsSpec(negative=str(negative_path), positive=str(positive_path))

    wide_pairs = read_pairs(PairsSpec(pairs=wide_frame, score=("low", "high")))
    long_pairs = read_pairs(
        PairsSpec(pairs=long_frame, pair_key="key", negative="neg", positive="pos", score="rating")
    )
    for pairs in (wide_pairs, long_pairs, read_pairs(text_file_spec)):
        assert pairs.negative == ["bad a", "bad b"]
        assert pairs.positive == ["good a", "good b"]
        assert pairs.dropped["identical"] == [2]
        assert pairs.dropped["empty_text"] == [3]
    assert wide_pairs.score.tolist() == [2, 4]
    assert long_pairs.score.tolist() == [2, 4]
    assert long_pairs.dropped["no_partner"] == [9]

    positive_path.write_text("one line")
    with pytest.raises(cc.InputError, match="has 4 lines"):
        read_pairs(text_file_spec)


def test_the_imdb_pairs_are_read_from_the_long_layout(public_data):
    path = public_data / "imdb_cad" / "train_paired.tsv"
    pairs = read_pairs(PairsSpec(pairs=path, pair_key="batch_id", side="sentiment"))
    assert len(pairs) + len(pairs.dropped["identical"]) == 1707
