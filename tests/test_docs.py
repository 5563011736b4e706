"""The notebooks run, and the documentation covers the interface and has no broken links."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

import causalab_concepts as cc
from causalab_concepts.study.config import StudyConfig

ROOT = Path(__file__).parents[1]


def read_page_words(page_name):
    return set(re.findall(r"\w+", (ROOT / "docs" / page_name).read_text(encoding="utf-8")))


def iterate_field_names(annotation):
    """Yield the field names of every pydantic model that `annotation` contains, recursively."""
    for name, field in getattr(annotation, "model_fields", {}).items():
        yield name
        yield from iterate_field_names(field.annotation)
    for argument in getattr(annotation, "__args__", ()):
        yield from iterate_field_names(argument)


def read_heading_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.download
@pytest.mark.parametrize("name", ["study", "interchange", "manifolds"])
def test_a_notebook_runs_and_shows_a_figure(name, tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "notebooks" / f"{name}.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = []
    for cell in notebook.cells:
        outputs += cell.get("outputs", [])
    assert any("<img" in output.get("data", {}).get("text/html", "") for output in outputs)


def test_every_key_and_public_name_is_documented():
    keys = set(iterate_field_names(StudyConfig))
    assert {"pair_key", "fluency_budget"} < keys
    assert keys <= read_page_words("configuration.md")
    assert set(cc.__all__) <= read_page_words("api.md")


def test_links_resolve_to_files_and_headings():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for link in re.findall(r"\]\(([^)]+)\)", page.read_text(encoding="utf-8")):
            if link.startswith("https://"):
                continue
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            if anchor:
                assert anchor in read_heading_anchors(target), link
