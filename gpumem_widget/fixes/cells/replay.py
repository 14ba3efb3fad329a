"""The statements of earlier cells that must run again after a change, and no more."""

import ast
from collections.abc import Iterator, Sequence

from gpumem_widget.fixes.cells.edits import Change
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.nodes import Definition, callee, names_in, receiver, within
from gpumem_widget.fixes.cells.source import GRADIENT_CALLS, path_of
from gpumem_widget.fixes.cells.text import Cell
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.notebook import Sort, Value
from gpumem_widget.model.paths import Path

_TRAINING_CALLS = (*GRADIENT_CALLS, "step", "fit")
_RANDOM_CALLS = (
    "random_split", "train_test_split", "randperm", "permutation", "shuffle", "rand",
    "randn", "randint", "sample", "choice",
)  # fmt: skip
_SETTERS = ("add_", "set_", "register_", "remove_")


class Replay:
    """`restarted` are definitions to run again because the failed run used up what they made."""

    def __init__(self, change: Change, restarted: Sequence[ast.stmt] = ()) -> None:
        program = self.program = change.program
        self.change = change
        self.statements: list[ast.stmt] = []
        self.remade: set[str] = set()
        self._redefined: set[str] = set()
        self._readers: set[str] = set()
        """The functions and classes of the cells that name what was remade."""
        rebuilt = [*change.rebuilt, *restarted]
        given = [s for s in (*change.edited, *rebuilt) if s not in change.settled]
        homes = set(map(program.cell, given))
        for cell in program.cells[:-1]:
            if cell in homes or (self.statements and self._may_depend(cell)):
                program.tree(cell)
                for statement in cell.ran():
                    if statement in given:
                        self._take(statement, statement in rebuilt)
                    elif self.statements and self._is_stale(statement):
                        self._take(statement, True)

    def _may_depend(self, cell: Cell) -> bool:
        """Whether a cell names what was remade, or a function that does."""
        return any(cell.words & names for names in (self.remade, self._redefined, self._readers))

    def _take(self, statement: ast.stmt, remakes: bool) -> None:
        program, names = self.program, self.program.bound_by(statement)
        if isinstance(statement, Definition):
            self._redefined |= names
        else:
            self._refuse_if_harmful(statement, names)
            self._refuse_if_outdated(statement, names)
            for name in names - self.remade - self._unchanged(statement) if remakes else ():
                self.remade.add(name)
                defined = (s for cell in program.mentioning(name) for s in cell.tree.body)
                self._readers.update(s.name for s in defined if isinstance(s, Definition))
        self.statements.append(statement)
        for name in names:
            # Running it again must not undo a later statement that is not run again.
            later = program.top(program.inherited_from(name) or statement)
            if later is not statement and name not in program.variables_read([later]):
                raise Unsure

    def _unchanged(self, statement: ast.stmt) -> set[str]:
        """Return the names to which a line of several settings gives what they had."""
        match statement:
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                cell = self.program.cell(statement)
                edited = {s.start for s in self.change.splices if s.top is statement}
                constants = (p for p in zip(names, values) if isinstance(p[1], ast.Constant))
                same = (n for n, value in constants if edited and cell.span(value)[0] not in edited)
                return names_in(same)
        return set()

    def _refuse_if_harmful(self, statement: ast.stmt, names: set[str]) -> None:
        """Refuse a statement that trains, or would lose weights or redraw a split of the data."""
        program = self.program
        values = [value for name in names if (value := program.at(Path(name)))]
        modules = (m for value in values for _, m in program.inside(value) if m.weights.bytes)
        # A module's own name is the shortest way to it.
        builds = any(
            program.paths[m.key][0].root in names for m in modules if m.key in program.paths
        )
        risky = builds or program.calls([statement], *_RANDOM_CALLS)
        if _trains(program, statement) or (risky and trained_since(program, statement)):
            raise Unsure

    def _refuse_if_outdated(self, statement: ast.stmt, names: set[str]) -> None:
        """Refuse a statement whose inputs have been rebound since it ran."""
        program = self.program
        rebound = {
            s.path.root for s in program.notebook.started or () if s.replaced and not s.path.links
        }
        for name in program.variables_read([statement]) - self.remade - names:
            then, now = program.variable(name, statement), program.inherited_from(name)
            texts = {program.text(program.top(node)) for node in (then, now) if node}
            if then is not None and (len(texts) > 1 or name in rebound):
                raise Unsure

    def _is_stale(self, statement: ast.stmt) -> bool:
        program = self.program
        if isinstance(statement, Definition):
            defaults = names_in(a for a in ast.walk(statement) if isinstance(a, ast.arguments))
            bases = names_in(getattr(statement, "bases", []))
            stale = defaults & self.remade or bases & self._redefined
            return program.inherited_from(statement.name) is statement and bool(stale)
        read = program.variables_read([statement])
        read = (read & self.remade) | (read & self._redefined)
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method))):
                return name in self.remade and method.startswith(_SETTERS)
            case ast.Assign([ast.Attribute(owner) | ast.Subscript(owner)]) if path := path_of(
                owner
            ):
                return path.root in self.remade
        names = program.bound_by(statement) if read else set()
        current = (
            n for n in names if (b := program.inherited_from(n)) and program.top(b) is statement
        )
        return bool(names & read) or any(self._depends(statement, name, read) for name in current)

    def _depends(self, statement: ast.stmt, name: str, read: set[str]) -> bool:
        """Whether a value keeps something that is remade, or is worked out from its size."""
        program, value = self.program, self.program.at(Path(name))
        old = [v for n in read if (v := program.at(Path(n)))]
        kept = {inner.key for _, inner in program.inside(value, 2)} if value else set()
        if any(v.key in kept and v.sort is not Sort.CONSTANT for v in old):
            return True
        sized = (c for c in within(statement, ast.Call) if callee(c) == "len")
        counted = bool(names_in(sized) & self.remade) or any(v.sort is Sort.CONSTANT for v in old)
        return counted and isinstance(statement, ast.Assign | ast.AnnAssign)

    def adoptions(self) -> Iterator[str]:
        """Yield the code that gives the objects of an edited class its new methods."""
        for definition in self.statements:
            if isinstance(definition, ast.ClassDef):
                lines = (
                    self._adopt(definition.name, one) for one in self.program.instances(definition)
                )
                yield from filter(None, dict.fromkeys(lines))

    def _adopt(self, name: str, instance: Value) -> str:
        program = self.program
        if instance.class_name not in self._redefined:
            raise Unsure  # its own class still has the old one as a base
        if instance.class_name != name:
            return ""
        paths = program.paths.get(instance.key, [])
        path = next(
            (p for p in paths if p.root not in self.remade and not program.made_afresh(p.root)),
            None,
        )
        if path is None:
            return ""
        outer = (Path(path.root, path.links[:n]) for n in range(len(path.links)))
        model = next((p for p in outer if (v := program.at(p)) and v.sort is Sort.MODULE), None)
        if model is None:
            return f"{path}.__class__ = {name}"
        layer = program.fresh("layer")
        return (
            f"for {layer} in {model}.modules():\n"
            f'    if type({layer}).__name__ == "{name}":\n'
            f"        {layer}.__class__ = {name}"
        )


def _trains(program: Flow, statement: ast.stmt) -> bool:
    """Whether a statement runs training code. Handing such code to an object does not."""
    calls = list(within(statement, ast.Call))
    inner = [s for function in map(program.called, calls) if function for s in function.body]
    return any(callee(call) in _TRAINING_CALLS for call in calls) or bool(
        program.calls(inner, *_TRAINING_CALLS)
    )


def trained_since(program: Flow, statement: ast.stmt) -> bool:
    """Whether a cell has trained or loaded weights between a statement and the failed cell."""
    for cell in program.cells[:-1]:
        if cell.number >= program.cell(statement).number and cell.source != program.failed.source:
            later = [
                s for s in program.tree(cell).body if program.order(s) > program.order(statement)
            ]
            calls = program.calls(later, *_TRAINING_CALLS, "load_state_dict", "train")
            if any(
                callee(c) != "train" or not program.is_sort(receiver(c), Sort.MODULE) for c in calls
            ):
                return True
    return False
