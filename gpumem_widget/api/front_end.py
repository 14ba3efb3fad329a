"""What a notebook lends to results, so that those which display themselves get their charts."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpumem_widget.views.document import Page

enhancer: "Callable[[Page], str] | None" = None
"""Makes the widget that adds a page's charts, and returns the mark by which it finds the page."""
