"""The display for Python callers, who may be in a notebook."""

from importlib import import_module
from typing import Any

from rich.console import Console, RenderableType
from rich.padding import Padding

from rlrun.cli.display import Display


class NotebookDisplay(Display):
    """Replaces one output of the cell in place. Rich's own live display would need ipywidgets."""

    _output: Any = None

    def close(self) -> None:
        self._output = None

    def _redraw(self, console: Console, picture: RenderableType) -> None:
        shown = Padding(picture, 0)  # Unlike a Group, this can give Jupyter its HTML.
        if self._output:
            self._output.update(shown)
        else:
            self._output = import_module("IPython.display").display(shown, display_id=True)


def display_here() -> Display:
    console = Console(stderr=True, markup=False, highlight=False)
    console.is_interactive |= console.is_jupyter
    return (NotebookDisplay if console.is_jupyter else Display)(console, console)
