"""What does one concept in a text do, with all else held fixed?

The names in __init__.pyi are imported on first use, so that this loads no model library.
"""

import lazy_loader

from causalab_concepts.core.display import NotebookDisplayMixin
from causalab_concepts.version import VERSION

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = VERSION


def _render_result_as_html(result: object) -> str:
    from causalab_concepts.report.html import render_notebook_html  # slow to import

    return render_notebook_html(result)


NotebookDisplayMixin.render_html = _render_result_as_html
