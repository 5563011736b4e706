"""What a replication archive may hold, and what `replicate` compares."""

import io
import json
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.study.archive import build_archive
from causalab_concepts.study.findings import compare_findings
from causalab_concepts.study.inputs import read_inputs
from causalab_concepts.study.study_file import load_study

ROW_COUNT = 120
PAIR_COUNT = 24
WIDTH = 6
LAYOUTS = ["separate", "shared_wide", "shared_long", "text_files", "cluster", "outcome", "values"]
# In these layouts the concept's own columns hold unpaired observations.
EXTERNAL_LAYOUTS = {"cluster", "outcome", "values"}


class SyntheticCorpus:
    """Observations of which the first PAIR_COUNT have an edit, and a vector for every text."""

    def __init__(self, seed, separator=" "):
        rng = np.random.default_rng(seed)
        sentences = sample_sentences(ROW_COUNT, seed)
        self.stems = [f"{text}{separator}n{index}x" for index, text in enumerate(sentences)]
        # The texts that have an edit, and the two after them, are on the negative side.
        negative_count = PAIR_COUNT + 2
        random_sides = rng.integers(2, size=ROW_COUNT)[: ROW_COUNT - negative_count]
        self.sides = np.concatenate([np.zeros(negative_count, int), random_sides])
        self.vectors = {}
        for stem in self.stems:
            base = rng.normal(size=WIDTH) * np.r_[0.2, np.ones(WIDTH - 1)]
            for word, shift in (("bad", 0), ("poor", 0), ("good", 4)):
                vector = base + shift * np.eye(WIDTH)[0] + rng.normal(0, 0.1, WIDTH)
                self.vectors[f"{stem} {word}"] = vector.astype(np.float32)
        texts = []
        for stem, side in zip(self.stems, self.sides, strict=True):
            texts.append(f"{stem} good" if side else f"{stem} bad")
        outcome = (self.sides + rng.normal(0, 0.3, ROW_COUNT)).round(7)
        self.data = pd.DataFrame({"text": texts, "outcome": outcome})

    def build_edits(self, word):
        """Return an edit of each paired text, then one identical text and one empty cell."""
        edits = [f"{stem} {word}" for stem in self.stems[:PAIR_COUNT]]
        return pd.Series([*edits, self.data["text"][PAIR_COUNT], None])


def write_study(directory, corpus, layout, table_suffix, shared_embeddings):
    """Write the files of a study, and return it with the set of texts that are sides of pairs."""

    def write_table(name, frame):
        if table_suffix == "DataFrame":
            return frame
        path = directory / f"{name}{table_suffix}"
        if table_suffix == ".csv":
            frame.to_csv(path, index=False)
        else:
            frame.to_parquet(path, index=False)
        return path

    def write_embeddings(*text_columns):
        if shared_embeddings:
            path = directory / "all.parquet"
            table = {"text": list(corpus.vectors), "vector": list(corpus.vectors.values())}
            pd.DataFrame(table).to_parquet(path)
            return [path]
        paths = []
        for texts in text_columns:
            file_index = len(list(directory.glob("*.npy")))
            path = directory / f"vectors{file_index}.npy"
            np.save(path, [corpus.vectors.get(text, np.zeros(WIDTH)) for text in texts])
            paths.append(path)
        return paths

    data = corpus.data.copy()
    originals = data["text"][: PAIR_COUNT + 2]
    negative = corpus.build_edits("poor") if layout in ("cluster", "outcome") else originals
    positive = corpus.build_edits("good")
    pairs = pd.DataFrame({"negative": negative, "positive": positive})
    if layout == "separate":
        concept = {"pairs": write_table("pairs", pairs.assign(note=data["text"].iloc[-1]))}
        text_columns = [negative, positive]
    elif layout == "text_files":
        concept = {side: str(directory / f"{side}.txt") for side in pairs}
        pairs = pairs[:-1]
        for side in pairs:
            (directory / f"{side}.txt").write_text("\n".join(pairs[side]))
        text_columns = [pairs["negative"], pairs["positive"]]
    elif layout == "shared_long":
        edits = pd.DataFrame({"text": positive, "version": "edit", "key": positive.index}).dropna()
        data = pd.concat([data.assign(version="original", key=data.index), edits])
        concept = {"pair_key": "key", "side": "version", "negative": "original", "positive": "edit"}
        text_columns = [data["text"]]
    elif layout == "values":
        data["tone"] = np.where(corpus.sides, "high", "low")
        concept = {"values": ["low", "high"], "value": "tone"}
        text_columns = [data["text"]]
    else:
        data = data.assign(before=negative, after=positive)
        concept = {"negative": "text" if layout == "shared_wide" else "before", "positive": "after"}
        if layout == "cluster":
            concept["cluster"] = "text"
        if layout == "outcome":
            concept["score"] = "outcome"
        text_columns = [data[concept["negative"]], data["after"]]
    data_path = write_table("data", data)
    if layout not in ("separate", "text_files"):
        concept["texts" if layout == "values" else "pairs"] = data_path
    concept["embeddings"] = write_embeddings(*text_columns)
    study = {
        "concepts": {"tone": concept},
        "subspace": {"splits": 4},
        "data": {"path": data_path, "embeddings": write_embeddings(data["text"])},
        "effect": {"learner": "ridge", "repeats": 1, "allow_rejected": True},
    }
    if table_suffix == "DataFrame":
        data.to_parquet(directory / "table.parquet", index=False)
    return study, {*negative[:PAIR_COUNT], *positive[:PAIR_COUNT]}


def write_archive(study, path):
    """Write the archive alone: a whole output directory would cost seconds for its figures."""
    config = load_study(study)
    results = cc.run_study(study, progress=False)
    archive = build_archive(config, results.config, read_inputs(config), has_media=False)
    archive.write(results, path)
    return path


def decode_archive(path):
    """Return all the members of an archive as one text, with binary ones decoded."""
    texts = []
    with ZipFile(path) as archive:
        for name in archive.namelist():
            content = archive.read(name)
            if name.endswith(".parquet"):
                table = parquet.read_table(io.BytesIO(content)).to_pydict()
                texts.append(json.dumps(table))
            elif name.endswith(".npy"):
                texts.append(json.dumps(np.load(io.BytesIO(content)).tolist()))
            else:
                texts.append(content.decode())
    return "\n".join(texts)


def count_disclosures(archive_path, corpus, paired_texts):
    """Return how many unpaired observations have their text, vector or outcome in the archive."""
    content = decode_archive(archive_path)
    unpaired = corpus.data[~corpus.data["text"].isin(paired_texts)]
    markers = unpaired["text"].str.extract(r"(n\d+x \w+)$")[0]
    vector_entries = [repr(float(corpus.vectors[text][1])) for text in unpaired["text"]]
    outcomes = [f"{abs(outcome):.7f}".rstrip("0") for outcome in unpaired["outcome"]]
    return {
        "texts": sum(marker in content for marker in markers),
        "vectors": sum(entry in content for entry in vector_entries),
        "outcomes": sum(outcome in content for outcome in outcomes),
    }


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=3)
@example(seed=0, table_suffix=".csv", shared_embeddings=True)
@given(
    seed=st.integers(0, 1000),
    table_suffix=st.sampled_from([".csv", ".parquet", "DataFrame"]),
    shared_embeddings=st.booleans(),
)
def test_a_default_archive_holds_only_pairs_and_replicates(
    tmp_path_factory, layout, seed, table_suffix, shared_embeddings
):
    directory = tmp_path_factory.mktemp("study")
    corpus = SyntheticCorpus(seed)
    study, paired_texts = write_study(directory, corpus, layout, table_suffix, shared_embeddings)
    archive_path = write_archive(study, directory / "archive.zip")
    disclosures = count_disclosures(archive_path, corpus, paired_texts)
    assert disclosures == {"texts": 0, "vectors": 0, "outcomes": 0}
    content = decode_archive(archive_path)
    assert directory.name not in content
    assert all(text in content for text in paired_texts) == (layout not in EXTERNAL_LAYOUTS)
    replication = cc.replicate(archive_path, progress=False)
    assert replication.agrees
    assert not replication.not_compared
    assert replication.comparison["gap_in_se"].max() < 1e-6


def test_the_disclosure_check_finds_data_that_were_archived_on_request(tmp_path):
    corpus = SyntheticCorpus(0)
    study, paired_texts = write_study(tmp_path, corpus, "shared_wide", ".csv", False)
    archive_path = write_archive(study | {"paper": {"archive_data": True}}, tmp_path / "a.zip")
    expected = dict.fromkeys(("texts", "vectors", "outcomes"), ROW_COUNT - PAIR_COUNT)
    assert count_disclosures(archive_path, corpus, paired_texts) == expected


@pytest.mark.parametrize("copies_outcome", [True, False])
@pytest.mark.parametrize("setting", ["group", "score"])
def test_pairs_that_copy_an_outcome_are_withheld_however_it_is_spelled(
    tmp_path, setting, copies_outcome
):
    study, _ = write_study(tmp_path, SyntheticCorpus(0), "outcome", ".csv", False)
    data = pd.read_csv(tmp_path / "data.csv")
    data["unrelated"] = np.arange(ROW_COUNT) % 2
    if setting == "group":
        data["outcome"] = np.where(data["outcome"] > 0, "yes", "no")
    data.to_csv(tmp_path / "data.csv", index=False, sep=";", decimal=",")
    concept = study["concepts"]["tone"]
    del concept["score"]
    concept[setting] = "outcome" if copies_outcome else "unrelated"
    with ZipFile(write_archive(study, tmp_path / "a.zip")) as archive:
        has_pairs = any(name.endswith("pairs.jsonl") for name in archive.namelist())
    assert has_pairs == (not copies_outcome)


@pytest.mark.parametrize("separator", ["\r\n", "\u2028", "\t'\"", "\\n"])
def test_any_text_of_a_pair_survives_the_archive(tmp_path, separator):
    corpus = SyntheticCorpus(1, separator)
    study, _ = write_study(tmp_path, corpus, "separate", ".parquet", True)
    replication = cc.replicate(write_archive(study, tmp_path / "a.zip"), progress=False)
    original_pairs = read_inputs(load_study(study)).pairs["tone"]
    assert replication.results.stage_one.pairs["tone"].negative == original_pairs.negative
    assert replication.agrees


@pytest.fixture(scope="module")
def panel_archive(tmp_path_factory):
    """An archive of a panel with one observation for each unit and period, and its corpus."""
    directory = tmp_path_factory.mktemp("panel")
    corpus = SyntheticCorpus(2)
    corpus.data["unit"] = np.arange(ROW_COUNT) % 10
    corpus.data["year"] = 2000 + np.arange(ROW_COUNT) // 10
    study, paired_texts = write_study(directory, corpus, "separate", ".csv", False)
    study["panel"] = {"unit": "unit", "time": "year", "treated": "0", "start": "2008"}
    return write_archive(study, directory / "a.zip"), corpus, paired_texts


def test_a_panels_series_are_withheld_and_listed_as_not_compared(panel_archive):
    archive_path, corpus, paired_texts = panel_archive
    assert not any(count_disclosures(archive_path, corpus, paired_texts).values())
    replication = cc.replicate(archive_path, progress=False)
    assert replication.agrees
    assert "analyses.synthetic_control.gaps" in replication.not_compared
    assert "Not compared" in repr(replication)


def test_a_changed_synthetic_control_disagrees(panel_archive):
    archive_path, _, _ = panel_archive
    replication = cc.replicate(archive_path, overrides=["panel.treated='7'"], progress=False)
    agreement = replication.table().set_index("finding")["agrees"]
    assert not agreement["analyses.synthetic_control.table.0.att"]
    assert agreement["effects.tone.per_edit"]


def test_changed_steered_texts_disagree(tmp_path):
    build_model("gpt2").save_pretrained(tmp_path / "model")
    build_tokenizer("gpt2").save_pretrained(tmp_path / "model")
    stems = np.array(sample_sentences(30, 0, 7), object)
    pd.DataFrame({"text": sample_sentences(4, 1)}).to_csv(tmp_path / "texts.csv", index=False)
    pairs = pd.DataFrame({"negative": stems + " bad", "positive": stems + " good"})
    steering = {"mode": "continue", "map": "shift", "doses": [0.1], "max_new_tokens": 4}
    study = {
        "model": str(tmp_path / "model"),
        "subspace": {"layers": [0], "splits": 4},
        "concepts": {"tone": {"pairs": pairs}},
        "steering": {"texts": tmp_path / "texts.csv", **steering},
    }
    cc.run_study(study, tmp_path / "results", progress=False)
    archive_path = tmp_path / "results" / "paper" / "replication.zip"
    assert not any(text in decode_archive(archive_path) for text in sample_sentences(4, 1))
    assert cc.replicate(archive_path, files=tmp_path, progress=False).agrees
    changed = cc.replicate(
        archive_path, files=tmp_path, overrides=["steering.doses=[30]"], progress=False
    )
    assert not changed.table().set_index("finding")["agrees"]["steering.tone.texts"]


@pytest.mark.parametrize("outcome_sd", [1e-4, 1, 1e4])
def test_the_tolerance_follows_the_unit_of_the_outcome(outcome_sd):
    def check_agreement(att):
        rerun = {"analyses.panel.att": att * outcome_sd, "stage2.outcome_sd": outcome_sd}
        return compare_findings({"analyses.panel.att": 0.5 * outcome_sd}, rerun)[0].agrees

    assert check_agreement(0.505)
    assert not check_agreement(0.52)


def test_an_archive_keeps_the_model_key_for_ndif_and_omits_a_ray_address():
    def get_archived_model(model):
        config = load_study({"model": model, "concepts": {"tone": {"pairs": pairs}}})
        resolved_config = config.model_dump(mode="json")
        resolved_config["model"]["revision"] = "a" * 40
        archive = build_archive(config, resolved_config, read_inputs(config), has_media=False)
        return archive.study["model"]

    stems = np.array(sample_sentences(12), object)
    pairs = pd.DataFrame({"negative": stems + " bad", "positive": stems + " good"})
    assert get_archived_model({"name": "test/model", "remote": True})["revision"] is None
    on_cluster = get_archived_model({"name": "test/model", "ray": "127.0.0.1:6379"})
    assert on_cluster["revision"] == "a" * 40
    assert "6379" not in yaml.safe_dump(on_cluster)
