"""HTML display of results in notebooks, without an import of the higher `report` package."""

from collections.abc import Callable
from typing import ClassVar


class NotebookDisplayMixin:
    """Gives a result IPython's `_repr_html_`. The package's `__init__` sets `render_html`."""

    render_html: ClassVar[Callable[[object], str]]

    def _repr_html_(self) -> str:
        return NotebookDisplayMixin.render_html(self)
