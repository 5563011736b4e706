"""The syntax of numbers in text: units, digit grouping, decimal marks and multi-select lists."""

import re
from collections.abc import Iterable

BOOLEAN_NUMERALS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
ACCOUNTING_ZERO = re.compile(r"\s*[$€£¥]\s*[-–]\s*|\s*[-–]\s*[$€£¥]\s*|\s*[-–]\s+")
UNIT_SYMBOL = re.compile(r"[%$€£¥]")
DIGIT_GROUP_SEPARATOR = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
CHOICE_LIST = re.compile(r"[1-9][0-9]?(,[1-9][0-9]?)+")
MAX_CHOICE_CODE = 40


def _compile_number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    integer = rf"[1-9]\d{{0,2}}(\{thousands_mark}\d{{3}})+|\d+"
    mantissa = rf"({integer})(\{decimal_mark}\d*)?|\{decimal_mark}\d+"
    return re.compile(rf"[+-]?({mantissa})(e[+-]?\d+)?")


NUMBER_PATTERN_BY_DECIMAL_MARK = {
    ".": _compile_number_pattern(decimal_mark=".", thousands_mark=","),
    ",": _compile_number_pattern(decimal_mark=",", thousands_mark="."),
}


def strip_number_formatting(label: str) -> str:
    """Return a numeral without its unit and spaces, with an ASCII sign: "($1 200)" is "-1200"."""
    numeral = UNIT_SYMBOL.sub("", label)
    numeral = DIGIT_GROUP_SEPARATOR.sub("", numeral)
    numeral = numeral.strip().replace("−", "-")
    if numeral.startswith("(") and numeral.endswith(")"):
        return f"-{numeral[1:-1]}"
    return BOOLEAN_NUMERALS.get(numeral, numeral)


def is_formatted_number(label: str) -> bool:
    """Return whether a normalized label is a number under either decimal mark."""
    numeral = strip_number_formatting(label)
    return any(pattern.fullmatch(numeral) for pattern in NUMBER_PATTERN_BY_DECIMAL_MARK.values())


def find_choice_list(labels: Iterable[str], expects_decimal_comma: bool) -> str | None:
    """Return a label such as "1,3", if all commas of a column could separate multi-select choices.

    Where a decimal comma is expected, that takes several lists, all in rising order.
    """
    comma_labels = [label for label in labels if "," in label]
    if not comma_labels or not all(map(CHOICE_LIST.fullmatch, comma_labels)):
        return None
    choice_lists = [list(map(int, label.split(","))) for label in comma_labels]
    for choices in choice_lists:
        if len(set(choices)) < len(choices) or max(choices) > MAX_CHOICE_CODE:
            return None
    are_halves = all(choices[1:] == [5] for choices in choice_lists)
    if are_halves and (expects_decimal_comma or len(choice_lists) > 1):
        return None
    are_rising = all(choices == sorted(choices) for choices in choice_lists)
    if expects_decimal_comma and not (are_rising and len(choice_lists) > 2):
        return None
    return comma_labels[0]
