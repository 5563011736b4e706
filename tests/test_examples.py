"""Every public name's example, run after the code that docs/reference/index.md gives."""

import doctest
import inspect
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import causalab_concepts as cc
from causalab_concepts.subspace import registry

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "docs" / "reference"
REQUIRED_PACKAGES = {"to_featurizer": "causalab", "to_pyvene": "pyvene"}


@pytest.mark.download
def test_every_example_prints_its_documented_output(tmp_path, monkeypatch):
    """The examples are one test, so that their shared setup runs once."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_methods_by_name", dict(registry._methods_by_name))
    index_page = (REFERENCE_DIRECTORY / "index.md").read_text(encoding="utf-8")
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", index_page, re.S)[1], namespace)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    failures = []
    for name in cc.__all__:
        if name in REQUIRED_PACKAGES and not find_spec(REQUIRED_PACKAGES[name]):
            continue
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        docstring = inspect.getdoc(getattr(cc, name))
        example = doctest.DocTestParser().get_doctest(docstring, namespace, name, None, 0)
        runner.run(example, out=failures.append)
    assert not failures, "".join(failures)


@pytest.mark.parametrize("name", cc.__all__)
def test_a_public_name_has_an_example_a_return_section_and_a_reference_entry(name):
    public = getattr(cc, name)
    docstring = inspect.getdoc(public)
    assert any(example.want for example in doctest.DocTestParser().get_examples(docstring))
    if inspect.isfunction(public) and inspect.signature(public).return_annotation is not None:
        assert "Returns:" in docstring or "Yields:" in docstring
    pages = "".join(page.read_text(encoding="utf-8") for page in REFERENCE_DIRECTORY.iterdir())
    assert pages.count(f"::: causalab_concepts.{name}\n") == 1
