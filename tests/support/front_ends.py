"""The input files of one small study, and a function that runs it through each front end."""

import copy
import json
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import safetensors.numpy
import yaml
from omegaconf import OmegaConf
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.data.label_sheet import compute_text_id
from causalab_concepts.integrations.causalab_hydra import analysis, artifacts
from causalab_concepts.models.model_wrapper import ModelWrapper

SIZES = ["small", "old", "new", "slow", "big"]
SITE = {"layers": [1], "pooling": "last"}
PAIR_COUNT = 40
ROW_COUNT = 240
HIDDEN_SIZE = 32


def _write_models(directory):
    for name, architecture, seed, head in (
        ("lm", "gpt2", 0, None),
        ("other", "gpt2", 1, None),
        ("judge", "bert", 0, "AutoModelForSequenceClassification"),
    ):
        build_model(architecture, seed, head).save_pretrained(directory / name)
        build_tokenizer(architecture).save_pretrained(directory / name)


def _build_pairs(stems, rng):
    return pd.DataFrame(
        {
            "negative": stems + " quite bad",
            "positive": stems + " quite good",
            "worse": stems + " very bad",
            "better": stems + " very good",
            "half": np.arange(PAIR_COUNT) // 20,
            "set": np.arange(PAIR_COUNT) // 2,
            "word": stems + " quite",
            "rating": rng.normal(1, 1, PAIR_COUNT),
            "low": "is",
            "high": "are",
            "other_high": "was",
        }
    )


def _build_long_pairs(pairs):
    """Return one row per text. The key `turned` pairs each positive with the previous negative."""
    table = pairs.reset_index().melt("index", ["negative", "positive"], "side", "text")
    table["flipped"] = table["side"].map({"negative": "positive", "positive": "negative"})
    table["longer"] = "the " + table["text"]
    table["turned"] = table["index"]
    table.loc[table["side"] == "positive", "turned"] = np.roll(np.arange(PAIR_COUNT), 1)
    return table


def _build_size_texts(stems):
    table = cc.fill_templates([stem + " {}" for stem in stems], SIZES)
    return table.assign(longer="the " + table["text"], turned=np.roll(table["value"], 1))


def _build_observations(rng):
    """Return a table whose `outcome` is 1 higher where the text ends in "good"."""
    row_index = np.arange(ROW_COUNT)
    is_good = rng.random(ROW_COUNT) < 0.5
    table = pd.DataFrame({"word": np.where(is_good, "good", "bad"), "shop": row_index % 40})
    table["text"] = np.array(sample_sentences(ROW_COUNT, 1, 7), object) + " " + table["word"]
    table["outcome"] = is_good + rng.normal(scale=0.3, size=ROW_COUNT)
    table["other"] = rng.normal(size=ROW_COUNT)
    table["weight"] = rng.uniform(0.5, 2, ROW_COUNT)
    table["half"] = row_index // 120
    table["code"] = rng.integers(3, size=ROW_COUNT)
    table["label"] = is_good.astype(int)
    table["unit"] = row_index % 6
    table["week"] = row_index // 40
    table["team"] = row_index % 5
    table["day"] = row_index // 30
    table["longer"] = "the " + table["text"]
    table["kind"] = table["code"]
    table["tries"] = 1 + table["code"]
    table["chance"] = table["weight"] / 2
    return table


def _build_label_sheet(observations):
    """Return every second row's label, under the concept's name in each front end."""
    sheet = pd.DataFrame({"text_id": observations["text"].map(compute_text_id)})
    sheet["sampling_probability"] = 0.5
    for concept in ("a", "praise", "concept"):
        sheet[concept] = observations["label"]
    return sheet[::2].drop_duplicates("text_id")


def _write_activations(directory, texts_by_stem):
    """Write each set of texts' activations, and a distorted copy with the suffix `_other`."""
    encoder = cc.Encoder(directory / "lm", **SITE)
    for stem, texts in texts_by_stem.items():
        values = np.array(encoder.encode(texts))
        np.save(directory / f"{stem}.npy", values)
        np.save(directory / f"{stem}_other.npy", values + values**2 / 10)
        safetensors.numpy.save_file({"acts": values[:, None]}, directory / f"{stem}.safetensors")
        safetensors.numpy.save_file({"acts": values * 1.5}, directory / f"{stem}_other.safetensors")


def write_files(directory):
    """Write the models, tables and activations that the `fronts` fixture provides."""
    _write_models(directory)
    rng = np.random.default_rng(0)
    stems = np.array(sample_sentences(PAIR_COUNT, 0, 7), object)
    pairs = _build_pairs(stems, rng)
    colours = pd.DataFrame({"negative": stems + " red", "positive": stems + " blue"})
    placebo = {
        "negative": sample_sentences(PAIR_COUNT, 5),
        "worse": sample_sentences(PAIR_COUNT, 6),
    }
    observations = _build_observations(rng)
    tables = {
        "pairs": pairs,
        "colours": colours,
        "placebo": pd.DataFrame(placebo),
        "long": _build_long_pairs(pairs),
        "sizes": _build_size_texts(stems[:20]),
        "sheet": _build_label_sheet(observations),
        "data": observations,
        "fewer": observations[:200],
        "texts": observations[:3],
    }
    for stem, table in tables.items():
        table.to_csv(directory / f"{stem}.csv", index=False)
    (directory / "rows.json").write_text(json.dumps(observations.to_dict("records")))
    (directory / "spelled.json").write_text(json.dumps(observations.astype(str).to_dict("records")))
    texts_by_stem = {
        "negative": pairs["negative"],
        "positive": pairs["positive"],
        "acts": observations["text"],
        "control_negative": colours["negative"],
        "control_positive": colours["positive"],
    }
    _write_activations(directory, texts_by_stem)
    noise = np.load(directory / "negative.npy") + rng.normal(size=(PAIR_COUNT, HIDDEN_SIZE))
    safetensors.numpy.save_file({"acts": noise}, directory / "noise.safetensors")


def apply_overrides(config, overrides):
    """Return a deep copy of `config`, with each dotted key of `overrides` set to its value."""
    config = copy.deepcopy(config)
    for key, value in overrides.items():
        *section_names, field_name = key.split(".")
        section = config
        for name in section_names:
            section[name] = section.get(name) or {}
            section = section[name]
        section[field_name] = copy.deepcopy(value)
    return config


def run_study_config(config, output_directory):
    """Run `config` with `run_study`, and return the directory of its results."""
    cc.run_study(config, output_directory, progress=False)
    return output_directory


def _select_by_side(values, indices_by_side):
    return [[values[index] for index in indices] for indices in indices_by_side]


def save_subspace_cell(experiment_root, multivalued=False, rejected=False):
    """Write what the `subspace` analysis saves for the host, with a table's texts as prompts."""
    prompts = pd.read_csv("data.csv")["text"].tolist()
    prompt_labels = [0] * len(prompts)
    pairs = pd.read_csv("pairs.csv")
    sides = (pairs["negative"].tolist(), pairs["positive"].tolist())
    pair_labels = None
    if multivalued:
        table = pd.read_csv("sizes.csv")
        prompts = table["text"].tolist()
        prompt_labels = [SIZES.index(value) for value in table["value"]]
        indices_by_side = cc.pair_values(prompt_labels, table["context"])
        sides = _select_by_side(prompts, indices_by_side)
        pair_labels = _select_by_side(prompt_labels, indices_by_side)
    if rejected:
        sides = (sample_sentences(PAIR_COUNT, 5), sample_sentences(PAIR_COUNT, 6))
    encoder = cc.Encoder("lm", **SITE)
    negative, positive = map(encoder.encode, sides)
    subspace = cc.fit_subspace(negative, positive, 2 if multivalued else 1, labels=pair_labels)
    texts = artifacts.CellTexts(
        prompts=prompts,
        prompt_answers=[" is"] * len(prompts),
        prompt_spans=None,
        prompt_labels=prompt_labels,
        values=SIZES,
        periodic=False,
        pairs=sides,
        pair_answers=None,
        pair_spans=None,
        pair_labels=pair_labels,
        pair_cluster=None,
        options={},
    )
    cell_directory = experiment_root / "subspace" / "ours" / "praise"
    artifacts.write_cell(cell_directory, subspace, encoder.encode(prompts), texts)
    artifacts.write_metadata(cell_directory, subspace, cell_directory)


def read_hydra_defaults(analysis_name):
    path = Path(analysis.__file__).parent / "configs" / "analysis" / f"{analysis_name}.yaml"
    return yaml.safe_load(path.read_text())


def run_hydra_analysis(analysis_name, experiment_root, settings, output_directory):
    """Call an analysis as the host's runner does, and return the directory of its results."""
    section = read_hydra_defaults(analysis_name) | settings | {"_output_dir": str(output_directory)}
    config = {
        analysis_name: section,
        "task": {"target_variable": "praise"},
        "experiment_root": str(experiment_root),
        "seed": 0,
    }
    with mock.patch.object(
        analysis, "_load_host_model", lambda _: ModelWrapper("lm", with_head=True)
    ):
        import_module(f"{analysis.__package__}.{analysis_name}").main(OmegaConf.create(config))
    return output_directory / "ours" / "praise"


def run_script_step(step_name, inputs, output_directory):
    """Call a script step as the host's runner does, and return the directory of its results."""
    outputs = {
        "diagnostics": output_directory / "results.json",
        "report": output_directory / "report.html",
    }
    step = import_module(f"causalab_concepts.integrations.causalab_steps.{step_name}")
    step.main(inputs, outputs)
    return output_directory
