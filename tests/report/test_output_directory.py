"""A run destroys nothing of the user's, and a study file runs no code of its own accord."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from threading import Event

import pytest
import yaml
from studies import run_study_command

import causalab_concepts as cc
from causalab_concepts.cli import main
from causalab_concepts.pipeline.results import FORMAT
from causalab_concepts.report.output_directory import STAGING_DIRECTORY, OutputDirectory


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def write_results(directory, text, *names):
    def write_files(staging_directory):
        for name in names:
            (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / name).write_text(text)

    directory.replace_results({"format": FORMAT, "text": text}, write_files)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coordinates.csv", "tables/effects.tex", "results.json"])
def test_an_edited_file_is_never_replaced(study, name, capsys):
    run_study_command(study)
    path = study.parent / "out" / name
    path.write_text(path.read_text().replace("1", "2", 1))
    before = read_files(study.parent / "out")
    assert run_study_command(study, "seed=1")[0] == 2
    assert "has been edited" in capsys.readouterr().err
    assert read_files(study.parent / "out") == before


def test_only_unedited_stale_files_are_removed(tmp_path):
    names = ["a.csv", "b.csv", "tables/c.csv", "input.csv", "assignment.csv"]
    write_results(OutputDirectory(tmp_path), "old", *names)
    (tmp_path / "b.csv").write_text("mine")
    directory = OutputDirectory(tmp_path, inputs=(tmp_path / "tables" / ".." / "input.csv",))
    write_results(directory, "new", "a.csv")
    remaining_files = read_files(tmp_path)
    del remaining_files["results.json"]
    assert remaining_files == {
        "a.csv": b"new", "b.csv": b"mine", "input.csv": b"old", "assignment.csv": b"old"
    }  # fmt: skip
    with pytest.raises(cc.InputError, match="is an input"):
        write_results(directory, "newer", "input.csv")
    write_results(directory, "newer", "assignment.csv")
    assert (tmp_path / "assignment.csv").read_text() == "newer"


def test_a_run_leaves_its_input_and_another_commands_results(study, capsys):
    output_path = study.parent / "out"
    write_results(
        OutputDirectory(output_path, "steer"),
        (study.parent / "data.csv").read_text(),
        "assignment.csv",
    )
    before = read_files(output_path)
    assert run_study_command(study, "data.path=out/assignment.csv")[0] == 2
    assert "was written by `steer`" in capsys.readouterr().err
    assert read_files(output_path) == before


@pytest.mark.parametrize("killed", [False, True])
def test_a_swap_that_stops_at_any_move_is_rolled_back(tmp_path, monkeypatch, killed):
    directory = OutputDirectory(tmp_path / "out")
    replace = Path.replace
    write_results(directory, "old", "a.csv", "gone.csv", "tables/b.csv")
    before = read_files(directory.path)
    moves = []

    def fail_at_one_move(source, target):
        moves.append(source)
        if len(moves) == failing_move:
            shutil.copytree(directory.path, tmp_path / f"killed{failing_move}")
            raise PermissionError(13, "The file is open in another program")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", fail_at_one_move)
    for failing_move in range(1, 10):
        moves.clear()
        with pytest.raises(cc.InputError, match="open in another program"):
            write_results(directory, "new", "a.csv", "added.csv", "tables/b.csv")
        interrupted = OutputDirectory(tmp_path / f"killed{failing_move}") if killed else directory
        if killed:
            assert (interrupted.path / STAGING_DIRECTORY).exists()
            interrupted.check_writable([])
        assert read_files(interrupted.path) == before
    failing_move = 0
    write_results(directory, "new", "a.csv", "added.csv", "tables/b.csv")
    assert set(read_files(directory.path)) == {"results.json", "a.csv", "added.csv", "tables/b.csv"}


def test_two_runs_with_different_temporary_directories_run_in_sequence(tmp_path, monkeypatch):
    directory = OutputDirectory(tmp_path / "out")
    is_writing = Event()
    may_finish = Event()

    def write_slowly(directory):
        (directory / "a.csv").write_text("first")
        is_writing.set()
        may_finish.wait(timeout=30)
        (directory / "b.csv").write_text("first")

    with ThreadPoolExecutor(2) as executor:
        first = executor.submit(directory.replace_results, {"format": FORMAT}, write_slowly)
        assert is_writing.wait(timeout=30)
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        second = executor.submit(write_results, directory, "second", "a.csv", "b.csv")
        finished_early = wait([second], timeout=0.3).done
        may_finish.set()
        first.result()
        second.result()
    assert not finished_early
    written = read_files(directory.path)
    del written["results.json"]
    assert written == {"a.csv": b"second", "b.csv": b"second"}


def test_an_edited_figure_is_refused_before_the_model_is_opened(study, monkeypatch, capsys):
    figure_directory = study.parent / "out" / "paper" / "figures"
    write_results(OutputDirectory(study.parent / "out"), "old", "paper/figures/effects.svg")
    (figure_directory / "diagram.svg").write_text("the user's own figure")
    monkeypatch.setattr(
        "causalab_concepts.study.run.load_cached_corpus", lambda *_: sys.exit("opened")
    )
    with pytest.raises(SystemExit, match="opened"):
        run_study_command(study, "paper=true")
    (figure_directory / "effects.svg").write_text("edited")
    assert run_study_command(study, "paper=true")[0] == 2
    assert "effects.svg has been edited" in capsys.readouterr().err


REMOTE_CODE = """import pathlib, transformers
pathlib.Path({marker!r}).touch()
class Own(transformers.BertConfig):
    model_type = "own"
"""


@pytest.mark.parametrize("key", ["model", "nuisance_models"])
def test_remote_code_needs_consent_outside_the_study_file(
    study, tiny_model_path, key, capsys, monkeypatch
):
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(study.parent / "modules")
    )
    monkeypatch.delitem(sys.modules, "transformers_modules", raising=False)
    directory = shutil.copytree(tiny_model_path, study.parent / key)
    marker = study.parent / "ran"
    (directory / "own.py").write_text(REMOTE_CODE.format(marker=str(marker)))
    saved = json.loads((directory / "config.json").read_text())
    custom_code = {"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}
    (directory / "config.json").write_text(json.dumps(saved | custom_code))
    model = {"name": key, "trust_remote_code": True}
    settings = {key: model if key == "model" else {"tone": model}}
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | settings))
    for command in (["check"], ["run", "--out", str(study.parent / "out")], ["pairs", "audit"]):
        assert main([*command, str(study), "seed=1"]) == 2
        assert "--trust-remote-code" in capsys.readouterr().err
    with pytest.raises(cc.InputError, match="trust_remote_code=True"):
        cc.run_study(study)
    assert not marker.exists()
    consent = "model.trust_remote_code=true" if key == "model" else "--trust-remote-code"
    main(["check", str(study), consent])
    assert marker.exists()
