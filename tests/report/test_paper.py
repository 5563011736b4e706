"""Figures, tables, the methods paragraph and the replication archive."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree
from zipfile import ZipFile

import docx
import pandas as pd
import planted
import pytest
import yaml
from studies import run_study_command

import causalab_concepts as cc
from causalab_concepts.cli import main

SPECIAL_NAME = r"[5%_&\x{}~^<*"


@pytest.fixture(scope="module")
def effects():
    y, states, concept = planted.simulate_confounded_data(600)
    table = pd.DataFrame({SPECIAL_NAME: y, "other": -y / 1000})
    groups = pd.Series(range(600), name="day") % 40
    subspace = {SPECIAL_NAME: planted.fit_planted_subspace(concept)}
    return cc.estimate_effects(table, states, subspace, fixed_effects=groups, learner="ridge")


def test_the_word_table_holds_the_estimates_and_the_controls(effects, tmp_path):
    cc.export(effects, tmp_path / "a.docx")
    document = docx.Document(tmp_path / "a.docx")
    rows = [[cell.text for cell in row.cells] for row in document.tables[0].rows]
    concept = effects[SPECIAL_NAME][SPECIAL_NAME]
    assert rows[0] == ["", "(1) Unadjusted", "(2) Within groups", "(3) Adjusted", "Adjusted p"]
    assert rows[2][0] == SPECIAL_NAME and rows[2][3].endswith("***")
    for column, slopes in enumerate((concept.unadjusted, concept.within, concept), 1):
        assert float(rows[2][column].strip("*")) == pytest.approx(
            slopes.per_edit.estimate, abs=0.006
        )
        assert float(rows[3][column].strip("()")) == pytest.approx(slopes.per_edit.se, abs=0.006)
    assert ["Fixed effects", "No", "Yes", "Yes", ""] in rows
    assert "clustered by day" in document.paragraphs[-1].text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("packages", ["", r"\usepackage{booktabs}"])
def test_the_latex_compiles_and_fits_the_page(effects, tmp_path, packages):
    cc.export(effects, tmp_path / "a.tex")
    cc.export(cc.adjust(effects).rows.iloc[:, :3], tmp_path / "b.tex")
    body = r"\begin{document}\input{a}\input{b}\end{document}"
    (tmp_path / "main.tex").write_text(
        rf"\documentclass{{article}}\textwidth=6.5in{packages}{body}"
    )
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "main"], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0 and "Overfull" not in process.stdout, process.stdout


def test_figures_are_as_wide_as_asked_and_embed_their_fonts(effects, tmp_path):
    files = cc.save_figures(effects["other"], tmp_path, width=5)
    assert sorted(path.name for path in files) == ["effects.pdf", "effects.svg"]
    content = (tmp_path / "effects.pdf").read_bytes()
    assert re.search(rb"MediaBox \[ 0 0 360 ", content) and b"Type3" not in content


@pytest.mark.slow
@pytest.mark.parametrize("character", ["\x00", "\x0b", "\x1b", "\ufffe", "\uffff"])
def test_a_name_that_xml_forbids_is_replaced_in_figures_and_tables(tmp_path, character):
    y, states, concept = planted.simulate_confounded_data(200)
    subspaces = {f"tone{character}x": planted.fit_planted_subspace(concept)}
    effect = cc.estimate_effect(y, states, subspaces, learner="ridge")
    cc.save_figures(effect, tmp_path)
    assert "tone\ufffdx" in "".join(
        ElementTree.parse(tmp_path / "effects.svg").getroot().itertext()
    )
    cc.export(effect, tmp_path / "table.docx")
    names = docx.Document(tmp_path / "table.docx").tables[0].column_cells(0)
    assert "tone\ufffdx" in [cell.text for cell in names]


def test_the_methods_cite_only_what_was_used(effects):
    joint = cc.methods_paragraph(effects)
    single = cc.methods_paragraph(effects["other"])
    assert "(Romano and Wolf, 2005)" in joint.paragraph and "romano2005" in joint.bibtex()
    assert "Romano" not in str(single) and "Manski" not in str(single)
    assert "600 observations" in single.paragraph and "fixed effects for day" in single.paragraph


@pytest.mark.slow
def test_an_archive_reruns_elsewhere_and_holds_no_observed_text(
    study, tiny_model_path, tmp_path_factory, capsys
):
    pairs = pd.read_csv(study.parent / "pairs.csv")
    data = pd.read_csv(study.parent / "data.csv")
    book = study.parent / "both.xlsx"
    with pd.ExcelWriter(book) as writer:
        pairs.assign(note="a private note").to_excel(writer, sheet_name="pairs", index=False)
        data.to_excel(writer, sheet_name="data", index=False)
    assert (
        run_study_command(
            study, "paper=true", "data.path=both.xlsx", "concepts.praise.pairs=both.xlsx"
        )[0]
        == 0
    )
    paper = study.parent / "out" / "paper"
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    assert {"effects.pdf", "layers.svg", "movement_praise.pdf"} <= {
        p.name for p in paper.glob("figures/*")
    }
    assert "We measured praise (60 pairs)" in (paper / "methods.txt").read_text()
    archive = shutil.move(paper / "replication.zip", elsewhere)
    with ZipFile(archive) as opened:
        files = {name: opened.read(name) for name in opened.namelist()}
    all_content = b"".join(files.values()).decode()
    assert not any(
        part in all_content
        for part in (
            "private",
            str(study.parent),
            str(tiny_model_path),
            data["text"].dropna().max(),
        )
    )
    assert "numpy==" in all_content and yaml.safe_load(files["study.yaml"])["effect"]["folds"] == 5
    command = [
        "replicate",
        str(archive),
        "--out",
        str(elsewhere / "rerun"),
        "--files",
        str(tiny_model_path),
    ]
    assert main(command) == 2 and "does not hold both.xlsx" in capsys.readouterr().err
    assert main([*command, str(shutil.copy(book, elsewhere / "renamed.xlsx"))]) == 0
    manifest = json.loads(files["manifest.json"])
    manifest["findings"]["effects.praise.per_edit"]["estimate"] += 0.02
    with ZipFile(archive, "w") as opened:
        for name, content in (files | {"manifest.json": json.dumps(manifest)}).items():
            opened.writestr(name, content)
    assert main([*command, str(study.parent)]) == 4
    assert "effects.praise.per_edit: " in capsys.readouterr().out
    data[1:].to_excel(book, index=False)
    assert (
        main([*command, str(study.parent)]) == 2 and "checksum differs" in capsys.readouterr().err
    )


@pytest.mark.download
def test_an_archive_with_its_data_needs_only_the_hub_and_pins_the_revision(study, tmp_path):
    pairs = pd.read_csv(study.parent / "pairs.csv")
    data = pd.read_csv(study.parent / "data.csv")
    config = {
        "model": "sentence-transformers/all-MiniLM-L6-v2",
        "subspace": {"layers": [0]},
        "concepts": {"praise": {"pairs": pairs}},
        "data": {"path": data[:300], "outcome": "y"},
        "paper": {"archive_data": True},
    }
    cc.run_study(config, tmp_path / "first", progress=False)
    archive = tmp_path / "first" / "paper" / "replication.zip"
    assert re.fullmatch(
        "[0-9a-f]{40}", yaml.safe_load(ZipFile(archive).read("study.yaml"))["model"]["revision"]
    )
    replication = cc.replicate(archive, progress=False)
    assert replication.agrees and replication.comparison["gap_in_se"].max() < 1e-3
    with pytest.raises(cc.InputError, match="not a whole replication archive"):
        cc.replicate(study)
