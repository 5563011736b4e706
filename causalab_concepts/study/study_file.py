"""Loads a YAML file or a dict, with `key=value` overrides, as a validated `StudyConfig`."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from causalab_concepts.core.config_base import validate_config
from causalab_concepts.core.config_traversal import walk_dotted_keys
from causalab_concepts.data.formats.text_files import read_text
from causalab_concepts.errors import InputError
from causalab_concepts.pipeline.settings import HubModel, expand_model_name
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.yaml_parser import parse_yaml


def _replace_nested_value(section: Any, keys: list[str], value: Any) -> Any:
    """Return a copy of `section` with `value` at the path `keys`, creating sections as needed."""
    if not keys:
        return value
    section = expand_model_name(section)
    updated_section = dict(section) if isinstance(section, Mapping) else {}
    key = keys[0]
    updated_section[key] = _replace_nested_value(updated_section.get(key), keys[1:], value)
    return updated_section


def _require_remote_code_consent(config: StudyConfig, overridden_keys: Collection[str]) -> None:
    """Raise if `trust_remote_code` comes from the file, which anyone may have written."""
    for key, value in walk_dotted_keys(config):
        if isinstance(value, HubModel) and value.trust_remote_code:
            setting = f"{key}.trust_remote_code"
            if setting not in overridden_keys:
                raise InputError(
                    f"This study asks to run code that comes with the model {value.name!r} "
                    f"(`{setting}`). If you trust that code, add --trust-remote-code to the "
                    "command, or pass trust_remote_code=True to run_study."
                )


def read_study_file(path: Path) -> dict[str, Any]:
    """Return the content of a study file, not yet validated."""
    raw_config = parse_yaml(read_text(path), str(path))
    if not isinstance(raw_config, dict):
        raise InputError(f"{path} must hold keys such as `concepts:` and `data:`.")
    return raw_config


def build_study_config(
    raw_config: dict[str, Any],
    base_directory: Path,
    overrides: Iterable[str],
    trust_remote_code: bool,
) -> StudyConfig:
    """Return `raw_config` with `overrides`, validated. Paths are relative to `base_directory`."""
    overridden_keys = []
    for override in overrides:
        key, separator, value_text = override.partition("=")
        if not separator:
            raise InputError(
                f"The override {override!r} is not key=value, as in subspace.k_features=2."
            )
        key = key.lstrip("+")  # Hydra's prefix for a new key
        value = parse_yaml(value_text, override)
        raw_config = _replace_nested_value(raw_config, key.split("."), value)
        overridden_keys += [nested_key for nested_key, _ in walk_dotted_keys(value, key)]
    config = validate_config(StudyConfig, raw_config, base_directory)
    if not trust_remote_code:
        _require_remote_code_consent(config, overridden_keys)
    return config


def load_study(
    study: str | Path | Mapping[str, Any],
    overrides: Iterable[str] = (),
    trust_remote_code: bool = False,
) -> StudyConfig:
    """Return the validated study of a file or a dict.

    Paths are relative to the file, or to the working directory for a dict. A dict comes from the
    caller's own code, so it may set `trust_remote_code` itself.
    """
    if isinstance(study, Mapping):
        return build_study_config(dict(study), Path(), overrides, trust_remote_code=True)
    path = Path(study)
    return build_study_config(read_study_file(path), path.parent, overrides, trust_remote_code)
