"""Every key of every front end has the result that its case expects, or is refused.

A new key fails `test_every_key_has_a_case` until it has a case in support/setting_cases.py.
"""

import shutil
from functools import partial
from typing import get_args, get_origin

import pytest
from front_ends import (
    apply_overrides,
    read_hydra_defaults,
    run_hydra_analysis,
    run_script_step,
    run_study_config,
    save_subspace_cell,
)
from setting_cases import (
    HYDRA_BASES,
    HYDRA_CASES,
    MINIMAL_STUDY,
    STEP_BASE,
    STEP_CASES,
    STUDY_CASES,
)
from setting_expectations import MissingValueError, Raises, ReachesCall, RunOutput, flatten_values

import causalab_concepts as cc
from causalab_concepts.integrations.causalab_hydra.concept_dml import DmlSettings
from causalab_concepts.integrations.causalab_hydra.concept_interchange import InterchangeSettings
from causalab_concepts.integrations.causalab_hydra.concept_steering import SteeringSettings
from causalab_concepts.integrations.causalab_steps.dml import INPUTS
from causalab_concepts.models import loading
from causalab_concepts.models.encoding import encoder, pooling
from causalab_concepts.pipeline.settings import StageTwoConfig
from causalab_concepts.report.figures.gallery import Gallery
from causalab_concepts.study.config import StudyConfig

pytestmark = pytest.mark.usefixtures("fronts")

HYDRA_SETTINGS = {
    "concept_dml": DmlSettings,
    "concept_interchange": InterchangeSettings,
    "concept_steering": SteeringSettings,
}
# These fields hold sections whose keys have cases elsewhere.
OPAQUE_FIELDS = ("negative_controls", "models", "isolate", "together")
FIGURE_KEYS = ("paper.width",)
# Activations are float32, and their rounding depends on how texts are batched.
TOLERANCE = {"rel": 1e-4, "abs": 1e-6, "nan_ok": True}


def iterate_keys(annotation, prefix=""):
    """Yield every dotted key of a settings class, with `a` for a name that the user chooses."""
    for name, field in getattr(annotation, "model_fields", {}).items():
        nested_keys = []
        if name not in OPAQUE_FIELDS:
            nested_keys = list(iterate_keys(field.annotation, f"{prefix}{name}."))
        if not nested_keys or name.endswith("_answer"):  # an answer is a string or a section
            yield prefix + name
        yield from nested_keys
    if get_origin(annotation) is dict:
        prefix += "a."
    for argument in get_args(annotation):
        yield from iterate_keys(argument, prefix)


def list_hydra_keys():
    keys = []
    for analysis_name, cases in HYDRA_CASES.items():
        keys += [(analysis_name, key) for key in cases]
    return keys


def stub_receiving_functions(monkeypatch):
    """Raise from each function that receives a setting that changes no result."""
    load_pretrained = loading._load_pretrained
    plan_passes = pooling.plan_text_passes

    def load_or_raise(auto_class_name, name, **options):
        for key in ("revision", "trust_remote_code"):
            if options.get(key) and auto_class_name.startswith("AutoModel"):
                raise cc.InputError(f"loading with {key}")
        return load_pretrained(auto_class_name, name, **options)

    def raise_worker_count(*arguments):
        raise cc.InputError(f"on Ray: {arguments[-1]}")

    def plan_or_raise(network, inputs, token_budget):
        if token_budget == 77:
            raise cc.InputError("budget of 77")
        return plan_passes(network, inputs, token_budget)

    monkeypatch.setattr(loading, "_load_pretrained", load_or_raise)
    monkeypatch.setattr(encoder, "encode_on_ray", raise_worker_count)
    monkeypatch.setattr(pooling, "plan_text_passes", plan_or_raise)


def capture_output(run, config, output_directory):
    try:
        return RunOutput(run(config, output_directory))
    except cc.Refused as refusal:
        return RunOutput(refusal=str(refusal))


def add_tolerance(value):
    return value if isinstance(value, str) else pytest.approx(value, **TOLERANCE)


def check_expectation(expectation, output, baseline):
    """Assert that `output` has the expected value, and that `baseline` does not have it."""
    values = flatten_values(expectation.compute_expected(baseline))
    expected = [add_tolerance(value) for value in values]
    assert flatten_values(output.select(expectation.selector)) == expected
    try:
        baseline_value = baseline.select(expectation.selector)
    except MissingValueError:
        return
    assert flatten_values(baseline_value) != expected, "the expectation holds without the key"


@pytest.fixture(scope="module")
def baseline_cache():
    return {}


@pytest.fixture
def check_case(baseline_cache, tmp_path, tmp_path_factory, monkeypatch):
    """A function that runs one case through a front end, with and without the case's key."""

    def get_baseline(front_end_name, run, config):
        cache_key = (front_end_name, repr(config))
        if cache_key not in baseline_cache:
            directory = tmp_path_factory.mktemp("baseline")
            baseline = capture_output(run, config, directory / "first")
            repetition = capture_output(run, config, directory / "second")
            assert repetition.read_snapshot() == baseline.read_snapshot()
            baseline_cache[cache_key] = baseline
        return baseline_cache[cache_key]

    def run_and_check(front_end_name, run, default_config, key, case):
        if key not in FIGURE_KEYS:
            monkeypatch.setattr(Gallery, "add_figure", lambda *arguments: "")
        if isinstance(case.expectation, ReachesCall):
            stub_receiving_functions(monkeypatch)
        baseline_config = apply_overrides(default_config, case.base)
        config = apply_overrides(baseline_config, {key: case.value})
        if isinstance(case.expectation, Raises):
            with pytest.raises((cc.InputError, cc.Refused), match=case.expectation.pattern):
                run(config, tmp_path / "output")
            return
        baseline = get_baseline(front_end_name, run, baseline_config)
        output = capture_output(run, config, tmp_path / "output")
        assert output.read_snapshot() != baseline.read_snapshot()
        if case.expectation:
            check_expectation(case.expectation, output, baseline)

    return run_and_check


@pytest.fixture(scope="module")
def run_on_cell(tmp_path_factory):
    """A function that runs a Hydra analysis on a fresh copy of the cell that `cell` selects."""
    saved_roots = {}

    def copy_cell_and_run(analysis_name, config, output_directory):
        settings = dict(config)
        variant = settings.pop("cell", None)
        if variant not in saved_roots:
            root = tmp_path_factory.mktemp("cell")
            save_subspace_cell(root, variant == "multivalued", variant == "rejected")
            saved_roots[variant] = root
        root = shutil.copytree(saved_roots[variant], output_directory / "root")
        return run_hydra_analysis(analysis_name, root, settings, output_directory)

    return copy_cell_and_run


def test_every_key_has_a_case():
    assert set(iterate_keys(StudyConfig)) == set(STUDY_CASES)
    for name, settings_class in HYDRA_SETTINGS.items():
        assert set(iterate_keys(settings_class)) == set(HYDRA_CASES[name])
        default_keys = {key for key in read_hydra_defaults(name) if not key.startswith("_")}
        assert default_keys == set(settings_class.model_fields)
    assert {key.partition(".")[0] for key in STEP_CASES} == set(INPUTS)
    assert set(iterate_keys(StageTwoConfig)) <= set(STEP_CASES)


@pytest.mark.slow
@pytest.mark.parametrize("key", STUDY_CASES)
def test_study_key(key, check_case):
    check_case("study", run_study_config, MINIMAL_STUDY, key, STUDY_CASES[key])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "key"), list_hydra_keys())
def test_hydra_key(name, key, check_case, run_on_cell):
    check_case(name, partial(run_on_cell, name), HYDRA_BASES[name], key, HYDRA_CASES[name][key])


@pytest.mark.slow
@pytest.mark.parametrize("key", STEP_CASES)
def test_step_input(key, check_case):
    """`dml` takes every input of `diagnose` and `fit`, through the same code."""
    check_case("step", partial(run_script_step, "dml"), STEP_BASE, key, STEP_CASES[key])
