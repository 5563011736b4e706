"""The fixtures that tests of several packages share."""

import os
from pathlib import Path

import pytest
from front_ends import write_files
from hypothesis import settings
from studies import write_planted_study
from tiny import build_model, build_tokenizer

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # pytest's workers occupy all the cores already


@pytest.fixture(scope="session")
def public_data():
    """The directory of the public data sets. A test that uses it is skipped without it."""
    default_directory = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("CONCEPTS_DATA", default_directory))
    if not directory.is_dir():
        pytest.skip("the public data directory is absent; set CONCEPTS_DATA")
    return directory


@pytest.fixture(scope="session")
def tiny_model_path(tmp_path_factory):
    """The directory of a small BERT with random weights, saved as a user's model would be."""
    directory = tmp_path_factory.mktemp("tiny-bert")
    build_model("bert").save_pretrained(directory)
    build_tokenizer("bert").save_pretrained(directory)
    return directory


@pytest.fixture
def study(tmp_path, tiny_model_path):
    """The path of a study file whose outcome is 1 higher where a text begins with "good"."""
    return write_planted_study(tmp_path, tiny_model_path)


@pytest.fixture(scope="session")
def _front_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fronts")
    write_files(directory)
    return directory


@pytest.fixture
def fronts(_front_files, monkeypatch):
    """The working directory of the test, with the input files that the front ends share."""
    monkeypatch.chdir(_front_files)
    return _front_files
