"""Each vector in a file of embeddings is matched to its text."""

import numpy as np
import pandas as pd
import pytest
from data_tables import QUALTRICS_COLUMNS, build_qualtrics_responses

from causalab_concepts.data.pairs import read_pairs
from causalab_concepts.data.pairs_spec import PairsSpec
from causalab_concepts.sources.embeddings import read_embeddings


@pytest.mark.parametrize("vectors", [[[0.0], [1.0], [2.0]], [[0.0], [2.0]]])
def test_embeddings_align_with_or_without_the_previews(tmp_path, vectors):
    frame = pd.DataFrame(build_qualtrics_responses([0, 1, 0]), columns=QUALTRICS_COLUMNS)
    pairs = read_pairs(PairsSpec(pairs=frame, negative="Q1", positive="Q2"))
    np.save(tmp_path / "a.npy", vectors)
    paths = [tmp_path / "a.npy"] * 2
    negative, _ = read_embeddings(paths, pairs.row_texts, pairs.preview_indices)
    vector_by_text = dict(zip(negative.texts, negative.values[:, 0], strict=True))
    assert [vector_by_text[text] for text in pairs.negative] == [0, 2]


def test_embeddings_are_matched_by_a_text_column_of_any_name(tmp_path):
    stored = {"model": ["m", "m"], "review": ["b", "a"], "vector": [[2.0], [1.0]]}
    pd.DataFrame(stored).to_parquet(tmp_path / "a.parquet")
    (vectors,) = read_embeddings([tmp_path / "a.parquet"], [["a", "b"]])
    assert dict(zip(vectors.texts, vectors.values[:, 0], strict=True)) == {"a": 1, "b": 2}
