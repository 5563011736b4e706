"""Formatting of the lines of a commented YAML file."""

import json


def format_yaml_value(value: object) -> str:
    """Return `value` as JSON, which is valid YAML whatever characters it holds."""
    return json.dumps(value, ensure_ascii=False)


def format_setting(key: str, value: object, comment: str = "", is_enabled: bool = True) -> str:
    """Return the line `key: value  # comment`, commented out unless `is_enabled`."""
    line = f"{key}: {format_yaml_value(value)}"
    if comment:
        line += f"  # {comment}"
    return line if is_enabled else f"# {line}"
