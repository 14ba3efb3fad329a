"""The references that IPython keeps on the user's behalf, and how to drop them."""

import re
from contextlib import suppress
from traceback import walk_tb
from typing import Any

from gpumem_widget.probe.objects import instance_dict, items
from gpumem_widget.probe.scope import Scope, forget_last_error, last_errors
from gpumem_widget.probe.tallies import Tallies

_UNDERSCORES = ("_", "__", "___")
_HISTORY_NAME = re.compile(r"_{1,3}|_\d+")
_INPUT_NAME = re.compile(r"_i{1,3}|_i\d+|_ih|_dh|In|__\w+__")
_MOST_CELLS = 5000


class ShellReferences:
    """Describes one shell to the holder search."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.cells: dict[str, int] = {}
        self._stopped: dict[int, int] = {}
        self._tallies = Tallies()

    def begin(self) -> None:
        """Note what a cell starts with."""
        self._tallies.begin(self.scope().variables)

    def end(self, result: Any) -> None:
        """Note how far a cell that raised had come."""
        number, error = result.execution_count, result.error_in_exec
        if number is None or not result.info.store_history:
            return
        if result.success:
            self._stopped.pop(number, None)  # a shell that is reset counts from 1 again
            return
        lines = walk_tb(error.__traceback__) if error else ()
        own = (n for frame, n in lines if self.cell_of(frame.f_code.co_filename) == number)
        text, line = result.info.raw_cell, next(own, 0)
        self._stopped[number] = line and line + text[: -len(text.lstrip())].count("\n")
        self._tallies.failed(self.scope().variables)

    def _history(self) -> list[tuple[int, str, int | None]]:
        texts = enumerate(self._shell.history_manager.input_hist_raw)
        return [(number, text, self._stopped.get(number)) for number, text in texts if number]

    def note_cell(self, source: str, number: int) -> None:
        """Remember which file name a cell's code gets. A kernel names it by its source."""
        if len(self.cells) >= _MOST_CELLS:
            del self.cells[next(iter(self.cells))]
        with suppress(AttributeError, TypeError):
            self.cells[self._shell.compile.get_code_name(source, source, number)] = number

    def cell_of(self, path: str) -> int | None:
        """Return the execution count of the cell that a file name stands for."""
        if match := re.match(r"<ipython-input-(\d+)-", path):
            return self.cells.get(path, int(match[1]))
        known: dict[str, int] = getattr(self._shell.compile, "_filename_map", {})
        return self.cells.get(path, known.get(path))

    def scope(self) -> Scope:
        """Return the shell's references as they are now."""
        shell = self._shell
        outputs = self._outputs()
        history = {id(value) for _, value in outputs}
        variables = {
            name: value
            for name, value in items(shell.user_ns)
            if type(name) is str
            and not _INPUT_NAME.fullmatch(name)
            and not (_HISTORY_NAME.fullmatch(name) and id(value) in history)
        }
        result = shell.last_execution_result
        errors = [*last_errors(), result and result.error_in_exec]
        errors += [(instance_dict(formatter) or {}).get("tb") for formatter in self._formatters()]
        own = [
            shell,
            shell.user_ns,
            shell.user_ns_hidden,
            shell.displayhook,
            shell.history_manager,
            self._out(),
        ]
        own += [result, *self._formatters(), *(v for v in (getattr(shell, "kernel", None),) if v)]
        return Scope(
            variables,
            errors,
            outputs,
            own,
            True,
            self.cell_of,
            self._forget_errors,
            self._forget_outputs,
            self._history,
            lambda: self._tallies.changes(variables),
        )

    def _formatters(self) -> list[Any]:
        return [self._shell.InteractiveTB, self._shell.SyntaxTB]

    def _out(self) -> dict[int, Any]:
        found: dict[int, Any] = getattr(self._shell.history_manager, "output_hist", {})
        return found

    def _outputs(self) -> list[tuple[str, object]]:
        shell = self._shell
        named = [(f"Out[{number}]", value) for number, value in items(self._out())]
        named += [(name, getattr(shell.displayhook, name, None)) for name in _UNDERSCORES]
        named += [
            (k, v)
            for k, v in items(shell.user_ns_hidden)
            if type(k) is str and _HISTORY_NAME.fullmatch(k)
        ]
        named.append(("_", shell.last_execution_result and shell.last_execution_result.result))
        first: dict[int, tuple[str, object]] = {}
        for name, value in named:
            if value is not None and type(value) is not str:
                first.setdefault(id(value), (name, value))
        return list(first.values())

    def _forget_errors(self) -> None:
        shell = self._shell
        forget_last_error()
        for formatter in self._formatters():
            if hasattr(formatter, "tb"):
                formatter.tb = None
        if getattr(shell.InteractiveTB, "pdb", None) is not None:
            shell.InteractiveTB.pdb = None
        # The kernel may still have to read this result's error, so let go of it whole.
        if (
            shell.last_execution_result is not None
            and shell.last_execution_result.error_in_exec is not None
        ):
            shell.last_execution_result = None

    def _forget_outputs(self, values: set[int]) -> None:
        shell, out = self._shell, self._out()
        for number, value in items(out):
            if id(value) in values:
                del out[number]
        for name in _UNDERSCORES:
            if id(getattr(shell.displayhook, name, None)) in values:
                setattr(shell.displayhook, name, "")
        for namespace in (shell.user_ns, shell.user_ns_hidden):
            for name, value in items(namespace):
                if type(name) is str and _HISTORY_NAME.fullmatch(name) and id(value) in values:
                    if name in _UNDERSCORES:
                        namespace[name] = ""
                    else:
                        del namespace[name]
        if (
            shell.last_execution_result is not None
            and id(shell.last_execution_result.result) in values
        ):
            shell.last_execution_result.result = None
