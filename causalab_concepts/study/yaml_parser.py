"""Parses the YAML of study files and overrides, with limits on its size."""

from contextlib import suppress
from math import inf
from typing import Any

import yaml

from causalab_concepts.core.config_base import SpelledFloat, SpelledInt
from causalab_concepts.errors import InputError

MAX_CHARACTERS = 1_000_000
MAX_EXPANDED_VALUES = 100_000
MAX_DEPTH = 30


def _list_child_nodes(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.SequenceNode):
        return node.value
    children = []
    if isinstance(node, yaml.MappingNode):
        for key_node, value_node in node.value:
            children += [key_node, value_node]
    return children


class _StudyLoader(yaml.SafeLoader):
    """A `SafeLoader` without four behaviours that would misread a study file.

    Plain YAML lets a repeated key replace the first, reads a column named `no` as false, forgets
    how a number was written, and expands nested aliases without bound.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._value_counts: dict[int, int] = {}  # with aliases expanded, by the node's `id`

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        assert node
        if not is_alias:
            child_counts = [self._value_counts[id(child)] for child in _list_child_nodes(node)]
            self._value_counts[id(node)] = 1 + sum(child_counts)
        # An alias inside its own anchor has no count yet, and would expand forever.
        if self._value_counts.get(id(node), inf) > MAX_EXPANDED_VALUES:
            raise ValueError(f"with its aliases, it has more than {MAX_EXPANDED_VALUES:,} values")
        self._depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        if isinstance(node, yaml.MappingNode):
            _check_mapping_keys(node)
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        """Return a decimal number that keeps its spelling, or else the text, such as 0x1F."""
        raw_text = self.construct_scalar(node)
        for number_type in (SpelledInt, SpelledFloat):
            with suppress(ValueError):
                number = number_type(raw_text)
                number.spelling = raw_text
                return number
        return raw_text

    def construct_boolean(self, node: yaml.ScalarNode) -> bool | str:
        """Return a bool for `true` and `false` alone, and the text for words such as `no`."""
        raw_text = self.construct_scalar(node)
        return {"true": True, "false": False}.get(raw_text.lower(), raw_text)

    def construct_timestamp(self, node: yaml.ScalarNode) -> str:
        """Return a date as its text, since it may name a period of a panel."""
        return self.construct_scalar(node)


_StudyLoader.add_constructor("tag:yaml.org,2002:bool", _StudyLoader.construct_boolean)
_StudyLoader.add_constructor("tag:yaml.org,2002:int", _StudyLoader.construct_number)
_StudyLoader.add_constructor("tag:yaml.org,2002:float", _StudyLoader.construct_number)
_StudyLoader.add_constructor("tag:yaml.org,2002:timestamp", _StudyLoader.construct_timestamp)


def _check_mapping_keys(node: yaml.MappingNode) -> None:
    """Raise for a key that is repeated, or that is not a scalar."""
    seen_keys = set()
    for key_node, _ in node.value:
        line_number = key_node.start_mark.line + 1
        if not isinstance(key_node, yaml.ScalarNode):
            raise ValueError(f"the key in line {line_number} is not a name")
        if key_node.value in seen_keys:
            raise InputError(f"Line {line_number} repeats the key {key_node.value!r}.")
        seen_keys.add(key_node.value)


def parse_yaml(text: str, source_name: str) -> Any:
    """Return the value of the YAML `text`. Error messages call it `source_name`."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"{source_name[:80]} has over {MAX_CHARACTERS:,} characters. Is it a study file?"
        )
    try:
        return yaml.load(text, _StudyLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source_name[:200]} is not valid YAML: {error}") from error
