"""Trimming deletes a cache's files, and no file of the user's that is named like one."""

import json

import numpy as np
import safetensors.numpy
from studies import run_study_command

import causalab_concepts as cc


def test_trimming_spares_files_that_only_have_the_names_of_cache_files(study):
    assert run_study_command(study, "subspace.layers=[0]", "data=null")[0] == 0
    cache_directory = study.parent / "out" / "cache"
    assert "records" in cc.cache_contents(cache_directory)["part"].tolist()
    record = {"format_version": 1, "checksum": "0" * 32, "entries": {"answer": 1}}
    user_files = {
        f"records/{'a' * 32}.json": json.dumps(record).encode(),
        f"records/{'b' * 32}.json": b"[1, 2]",
        f"records/{'c' * 32}.json": b"\xff not JSON",
        f"{'d' * 32}/{'e' * 32}.safetensors": safetensors.numpy.save({"weights": np.ones(3)}),
        f"{'d' * 32}/{'f' * 32}.safetensors": b"not tensors",
    }
    for name, content in user_files.items():
        (cache_directory / name).parent.mkdir(exist_ok=True)
        (cache_directory / name).write_bytes(content)
    assert cc.trim_cache(cache_directory, megabytes=0) > 0
    remaining = {
        path.relative_to(cache_directory).as_posix() for path in cache_directory.glob("*/*")
    }
    assert remaining == set(user_files)
