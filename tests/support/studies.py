"""Writes the files of the `study` fixture, and runs them through the command."""

import json

import numpy as np
import pandas as pd
import yaml
from tiny import sample_sentences

from causalab_concepts.cli import main

MARKUP = "<script>alert(1)</script>"
ROW_COUNT = 600


def _build_pairs():
    """Return 60 usable pairs, one identical pair, and one that is identical after truncation."""
    stems = [*sample_sentences(59), MARKUP]
    negative = [f"bad {stem}" for stem in stems]
    positive = [f"good {stem}" for stem in stems]
    pairs = pd.DataFrame({"negative": negative, "positive": positive})
    pairs.loc[60] = ["the cat", "the cat"]
    pairs.loc[61] = ["a " * 60 + "bad", "a " * 60 + "good"]
    return pairs


def _build_observations():
    """Return observations that begin with a missing outcome, an empty text and a long text."""
    rng = np.random.default_rng(0)
    first_words = rng.choice(["bad", "good"], ROW_COUNT)
    texts = first_words + " " + np.array(sample_sentences(ROW_COUNT, 1))
    observations = pd.DataFrame({"text": texts, "word": first_words})
    observations["y"] = (first_words == "good") + rng.normal(scale=0.3, size=ROW_COUNT)
    observations["shop"] = rng.integers(50, size=ROW_COUNT)
    observations.loc[0, "y"] = np.nan
    observations.loc[1, "text"] = ""
    observations.loc[2, "text"] = "good " + "a " * 99
    return observations


def write_planted_study(directory, model_path):
    """Write a study whose outcome is 1 higher where a text begins with "good". Return its path."""
    _build_pairs().to_csv(directory / "pairs.csv", index=False)
    _build_observations().to_csv(directory / "data.csv", index=False)
    config = {
        "model": {"name": str(model_path)},
        "concepts": {"praise": {"pairs": "pairs.csv"}},
        "data": {"path": "data.csv", "outcome": "y", "cluster": "shop"},
        "paper": False,
    }
    study_path = directory / "study.yaml"
    study_path.write_text(yaml.safe_dump(config))
    return study_path


def run_study_command(study_path, *overrides):
    """Run the study into `out` beside it. Return the exit status, and results.json or None."""
    output_directory = study_path.parent / "out"
    status = main(["run", str(study_path), "--out", str(output_directory), *overrides])
    results_path = output_directory / "results.json"
    if not results_path.exists():
        return status, None
    return status, json.loads(results_path.read_text())
