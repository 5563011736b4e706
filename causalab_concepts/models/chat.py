"""Renders a chat template reproducibly: on a fixed date, and with reasoning off by default."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from causalab_concepts.core.signatures import get_signature
from causalab_concepts.errors import InputError

CHAT_DATE = date(2024, 7, 26)  # the constant that Llama 3's templates use when they have no clock
CONTROL_DATE = date(2025, 8, 27)  # differs in every field, to detect a template that prints one
CONTENT_MARKER = "\ue000"
# transformers passes only plain data to a template, so a macro shadows its `strftime_now`.
DATE_MACRO = (
    "{% macro strftime_now(format) %}"
    "{% set result = namespace(text=format) %}"
    "{% for directive, value in date_directives.items() %}"
    "{% set result.text = result.text.replace(directive, value) %}"
    "{% endfor %}"
    "{{ result.text }}"
    "{% endmacro %}\n"
)
DATE_DIRECTIVES = "aAbBcCdDeFgGhHIjmMpRSTuUVwWxXyYzZ"
# Template variables, with the value that disables reasoning. `enable_thinking` is tried last,
# because it also closes a reasoning block that the template opens unconditionally.
REASONING_SWITCHES = {
    "thinking": False,
    "enable_reasoning": False,
    "thinking_budget": 0,
    "enable_thinking": False,
}
REASONING_TAG = r"[\w:]*(?:think|thought|reason)\w*"
OPEN_REASONING_BLOCK = re.compile(rf"([<\[])({REASONING_TAG}[>\]])\s*\Z", re.IGNORECASE)
REASONING_END = re.compile(rf"[<\[]/{REASONING_TAG}[>\]]", re.IGNORECASE)
RENDERING_ERRORS = (TemplateError, TypeError, ValueError)


@dataclass(frozen=True)
class ChatFrame:
    """The text that a chat template writes around one user message.

    Attributes:
        prefix: The text before the message.
        suffix: The text after it, up to the end of the generation prompt.
        strips_content: Whether the template removes whitespace from both ends of the message.
        variables: The caller's `chat_template_kwargs`, and the defaults that changed the text.
        date: The ISO date that the template printed, if it printed one.
        has_default_prefix, has_default_suffix: Whether that part is what transformers renders on
            any day when it is given no variables.
    """

    prefix: str
    suffix: str
    strips_content: bool
    variables: dict[str, Any]
    date: str | None
    has_default_prefix: bool
    has_default_suffix: bool

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.prefix, self.suffix]).encode()).hexdigest()[:16]


def remove_reasoning(reply: str) -> str:
    """Return the text of `reply` after its reasoning block, or all of it if it closes none."""
    return REASONING_END.split(reply, maxsplit=1)[-1]


def _format_date_directives(chat_date: date) -> dict[str, str]:
    directives = {}
    for letter in DATE_DIRECTIVES:
        value = chat_date.strftime(f"%{letter}")
        directives[f"%{letter}"] = value
        directives[f"%-{letter}"] = value.lstrip("0 ") or "0"
    return directives


def _render_message(
    tokenizer: PreTrainedTokenizerBase,
    variables: Mapping[str, Any],
    chat_date: date = CHAT_DATE,
    content: str = CONTENT_MARKER,
) -> str:
    """Render one user message and the generation prompt. A switch of None stays undefined."""
    defined_variables = {
        name: value
        for name, value in variables.items()
        if value is not None or name not in REASONING_SWITCHES
    }
    template = tokenizer.get_chat_template(tools=variables.get("tools"))
    rendered = tokenizer.apply_chat_template(
        [{"role": "user", "content": content}],
        chat_template=DATE_MACRO + template,
        tokenize=False,
        add_generation_prompt=True,
        date_directives=_format_date_directives(chat_date),
        **defined_variables,
    )
    open_block = OPEN_REASONING_BLOCK.search(rendered)
    if open_block and variables.get("enable_thinking") is False:
        bracket, tag = open_block.groups()
        return f"{rendered}\n{bracket}/{tag}\n\n"
    return rendered


def _try_render_message(
    tokenizer: PreTrainedTokenizerBase, variables: Mapping[str, Any]
) -> str | None:
    """As `_render_message`, or None if the template rejects `variables`."""
    try:
        return _render_message(tokenizer, variables)
    except RENDERING_ERRORS:
        return None


def _validate_variables(
    tokenizer: PreTrainedTokenizerBase, chat_template_kwargs: Any
) -> dict[str, Any]:
    """Return a copy of the variables in JSON's types, the form that saved identities hold."""
    try:
        variables = json.loads(json.dumps({**chat_template_kwargs}, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"`chat_template_kwargs` must map names to JSON values: {error}. Write a date as a "
            "quoted string."
        ) from error
    parameters = get_signature(type(tokenizer).apply_chat_template).parameters
    reserved_names = {*parameters, "messages", "strftime_now"} - {"tools", "documents"}
    for name in variables:
        if name in reserved_names:
            raise InputError(f"`chat_template_kwargs` cannot set {name!r}. Remove that key.")
    return variables


def _require_variable_has_effect(
    tokenizer: PreTrainedTokenizerBase, variables: Mapping[str, Any], name: str
) -> None:
    """Raise unless the rendered text depends on the variable `name`."""
    value = variables[name]
    if value is None and name in REASONING_SWITCHES:
        return
    other_variables = {key: other for key, other in variables.items() if key != name}
    other_value = value + CONTENT_MARKER if isinstance(value, str) else not value
    rendered = _render_message(tokenizer, variables)
    alternatives = [other_variables, other_variables | {name: other_value}]
    if all(_try_render_message(tokenizer, other) == rendered for other in alternatives):
        raise InputError(
            f"`chat_template_kwargs` sets {name!r} to {value!r}, which has no effect on how this "
            "model's chat template renders a user message. Correct or remove that key."
        )


def _disable_reasoning(
    tokenizer: PreTrainedTokenizerBase, variables: dict[str, Any]
) -> dict[str, Any]:
    """Return `variables` with each effective reasoning switch off, unless it sets a switch."""
    if variables.keys() & REASONING_SWITCHES.keys():
        return variables
    for name, off_value in REASONING_SWITCHES.items():
        candidate = variables | {name: off_value}
        rendered = _try_render_message(tokenizer, candidate)
        if rendered is not None and rendered != _render_message(tokenizer, variables):
            variables = candidate
    return variables


def render_chat_frame(
    tokenizer: PreTrainedTokenizerBase, chat_template_kwargs: Mapping[str, Any] | None = None
) -> ChatFrame:
    """Return the frame of the tokenizer's chat template. Every variable must affect it."""
    if not getattr(tokenizer, "chat_template", None):
        raise InputError(
            "This model has no chat template. Choose an instruction-tuned one, or set "
            "`chat_template: false` and, for steering, `mode: continue`."
        )
    requested_variables = _validate_variables(tokenizer, chat_template_kwargs or {})
    try:
        variables = _disable_reasoning(tokenizer, requested_variables)
        rendered = _render_message(tokenizer, variables)
        on_control_date = _render_message(tokenizer, variables, CONTROL_DATE)
        with_whitespace = _render_message(tokenizer, variables, content=f" {CONTENT_MARKER} ")
    except RENDERING_ERRORS as error:
        raise InputError(
            f"The chat template cannot render a user message with `chat_template_kwargs` "
            f"{requested_variables}: {error}"
        ) from error
    if rendered.count(CONTENT_MARKER) != 1:
        raise InputError(
            f"The chat template writes a user message {rendered.count(CONTENT_MARKER)} times, and "
            "must write it once. Render the texts yourself, and set `chat_template: false`."
        )
    for name in requested_variables:
        _require_variable_has_effect(tokenizer, variables, name)
    prefix, _, suffix = rendered.partition(CONTENT_MARKER)
    default_text = _try_render_message(tokenizer, {}) or ""
    references = [default_text, on_control_date]
    return ChatFrame(
        prefix=prefix,
        suffix=suffix,
        strips_content=with_whitespace == rendered,
        variables=variables,
        date=None if on_control_date == rendered else CHAT_DATE.isoformat(),
        has_default_prefix=all(text.startswith(prefix + CONTENT_MARKER) for text in references),
        has_default_suffix=all(text.endswith(CONTENT_MARKER + suffix) for text in references),
    )
