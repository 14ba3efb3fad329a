"""What the program's expressions stood for at the failure, as far as that can be read."""

import ast
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from gpumem_widget.fixes.cells.nodes import Function, argument, callee, receiver, within
from gpumem_widget.fixes.cells.program import Program
from gpumem_widget.model.notebook import Constant, Notebook, Sort, Value
from gpumem_widget.model.paths import Link, Path

LOADER = "torch.DataLoader"
WRAPPERS = ("enumerate", "tqdm", "iter", "reversed", "zip", "list", "track", "tqdm_notebook")
"""Calls that give their first argument's items, or as many."""
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.RShift: operator.rshift,
    ast.Pow: lambda base, power: base**power if abs(power) <= 64 else None,
}
_LASTING = (Sort.MODULE, Sort.OPTIMIZER, Sort.LIST, Sort.DICT, Sort.SET, Sort.OBJECT)
Names = Mapping[str, Value]


class LiveProgram(Program):
    """A program with its values."""

    def __init__(self, notebook: Notebook, rows: int = 0) -> None:
        super().__init__(notebook)
        self.rows = rows
        """How many rows the running model was given, or 0."""
        self.values = {value.key: value for value in notebook.values}
        self._resting: dict[ast.AST, Value | None] = {}

    @property
    def model(self) -> Value | None:
        """The module that was running."""
        return self.values.get(self.notebook.model or 0)

    @property
    def model_layers(self) -> frozenset[str]:
        """The classes and traits of that module's layers, or none if no module was running."""
        return self.model.weights.layers if self.model else frozenset()

    def member(self, value: Value | None, key: Constant, item: bool = False) -> Value | None:
        """Return a value's attribute, or with `item` its item."""
        if value is None:
            return None
        if item and key == -1 and value.sort in (Sort.LIST, Sort.TUPLE):
            return self.latest(value)
        # A library's record often has its items as attributes too.
        found = (k for link, k in value.members if link.key == key and (link.item or not item))
        return self.values.get(next(found, 0))

    def members(self, value: Value) -> list[tuple[Link, Value]]:
        return [(link, self.values[key]) for link, key in value.members if key in self.values]

    def latest(self, container: Value | None) -> Value | None:
        """Return the item that a container got last."""
        return self.values.get(container.last or 0) if container else None

    def at(self, path: Path, names: Mapping[str, int] | None = None) -> Value | None:
        """Return what a path leads to, from a variable or from one of some locals."""
        value = self.values.get(
            (self.notebook.variables if names is None else names).get(path.root, 0)
        )
        for link in path.links:
            value = self.member(value, link.key, link.item)
        return value

    @cached_property
    def paths(self) -> dict[int, list[Path]]:
        """The ways from the variables to each value, shortest first."""
        return self.ways_from(self.notebook.variables)

    def ways_from(self, names: Mapping[str, int]) -> dict[int, list[Path]]:
        """Return the ways from some names to each value, shortest first."""
        found: dict[int, list[Path]] = {}
        pending = [(Path(name), key) for name, key in names.items()]
        for path, key in pending:
            if key in self.values and path.typeable:
                if key not in found:
                    pending += [(path / link, inner) for link, inner in self.values[key].members]
                found.setdefault(key, []).append(path)
        return found

    def inside(self, value: Value, depth: int = 3) -> Iterator[tuple[tuple[Link, ...], Value]]:
        """Yield a value and what it keeps, short of the insides of modules and optimizers."""
        yield (), value
        if depth and value.sort not in (Sort.MODULE, Sort.OPTIMIZER):
            for link, member in self.members(value):
                yield from (
                    ((link, *links), found) for links, found in self.inside(member, depth - 1)
                )

    def has_a_model(self, value: Value, depth: int = 3) -> bool:
        """Whether a value is a module, or keeps one."""
        return any(inner.sort is Sort.MODULE for _, inner in self.inside(value, depth))

    def live(self, node: ast.AST | None, names: Names | None = None) -> Value | None:
        """Return what a name, with attributes and keys, stands for. `names` come first."""
        match node:
            case ast.Name(name):
                return names[name] if names and name in names else self._named(node)
            case ast.Attribute(owner, name):
                return self.member(self.live(owner, names), name)
            case ast.Subscript(owner, key) if (constant := self.constant(key, names)) is not None:
                return self.member(self.live(owner, names), constant, item=True)
        return None

    def is_sort(self, node: ast.AST | None, sort: Sort) -> bool:
        return (value := self.live(node)) is not None and value.sort is sort

    def is_a(self, node: ast.AST | None, *classes: str) -> bool:
        return (value := self.live(node)) is not None and value.is_a(*classes)

    def _named(self, name: ast.Name) -> Value | None:
        function = self.owner(name)
        if self.is_passing(name):
            here = [s for s in self.steps if s.statement is self.statement(name)]
            return self.values.get(here[-1].frame.locals.get(name.id, 0)) if here else None
        if function is None:
            return self.at(Path(name.id))
        if running := [step for step in self.steps if step.function is function]:
            return self.at(Path(name.id), running[-1].frame.locals)
        parameters = function.args.args
        if (
            parameters
            and name.id == parameters[0].arg
            and isinstance(self.parent(function), ast.ClassDef)
        ):
            return max(self.instances(self.parent(function)), key=self._weight, default=None)
        return self._at_rest(function, name.id)

    def _at_rest(self, function: Function, name: str) -> Value | None:
        """Return the lasting object that a local stands for whenever its function runs."""
        first, *others = self.binders(function)[name]
        if first not in self._resting:
            self._resting[first] = None  # a function may call itself
            keys = {v and v.key for v in map(self.live, self._sources(function, first))}
            found = self.values.get(keys.pop() or 0) if len(keys) == 1 and not others else None
            if found is None and isinstance(first, ast.arg):
                # A model is mostly passed as the variable that its parameter is named after.
                named = self.at(Path(name))
                found = named if named and named.sort in (Sort.MODULE, Sort.OPTIMIZER) else None
            self._resting[first] = found if found and found.sort in _LASTING else None
        return self._resting[first]

    def _sources(self, function: Function, binder: ast.AST) -> list[ast.expr | None]:
        """Return what a local is assigned, or what the failing code passes for it."""
        if not isinstance(binder, ast.arg):
            parent = self.parent(binder)
            return [parent.value] if isinstance(parent, ast.Assign) else []
        calls = (call for call in self._near_calls if callee(call) == function.name)
        return [self.passed(call, function).get(binder.arg) for call in calls]

    @cached_property
    def _on_stack(self) -> list[ast.stmt]:
        return [s for step in self.steps if step.function for s in step.function.body]

    @cached_property
    def _near_calls(self) -> list[ast.Call]:
        return list(within([*self.failed.tree.body, *self._on_stack], ast.Call))

    def _weight(self, value: Value) -> tuple[bool, bool, int]:
        """Of several objects of a class, the one that keeps graphs or tensors matters."""
        inner = [member for _, member in self.inside(value, 2)]
        longest = max((v.length or 0 for v in inner if v.sort is not Sort.TENSOR), default=0)
        return any(v.has_graph for v in inner), any(v.on_card for v in inner), longest

    def instances(self, definition: ast.AST) -> list[Value]:
        """Return the instances of one of the user's classes."""
        name = f"__main__.{getattr(definition, 'name', '')}"
        return [value for value in self.values.values() if name in value.classes]

    def classes(self, value: Value | None) -> list[ast.ClassDef]:
        """Return the definitions of a value's class and its bases, as far as cells have them."""
        return self.defined(value.classes if value else ())

    def defined(self, classes: Iterable[str]) -> list[ast.ClassDef]:
        """Return the definitions that cells have of some classes, each given as `package.Class`."""
        names = (name.partition(".")[2] for name in classes if name.startswith("__main__."))
        return [node for node in map(self.variable, names) if isinstance(node, ast.ClassDef)]

    def method(self, value: Value | None, name: str) -> Function | None:
        """Return a value's method, if a cell defines it."""
        defined = (node for cls in self.classes(value) for node in cls.body)
        return next((f for f in defined if isinstance(f, Function) and f.name == name), None)

    def constant(self, node: ast.AST | None, names: Names | None = None) -> Constant:
        """Return the number or the text that an expression works out to, or None."""
        match node:
            case ast.Constant(int() | float() | str() as value):
                return value
            case ast.UnaryOp(ast.USub(), operand):
                return _worked_out(operator.sub, 0, self.constant(operand, names))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _worked_out(
                    _OPERATORS[type(op)], self.constant(left, names), self.constant(right, names)
                )
            case ast.Call(ast.Name("len"), [inner]):
                return self.length(inner, names)
            case ast.Call(ast.Attribute(owner, "get"), [key, *_]) if entry := self.member(
                self.live(owner, names), self.constant(key, names), item=True
            ):
                return entry.constant
            case ast.Subscript(ast.Attribute(owner, "shape"), axis) | ast.Call(
                ast.Attribute(owner, "size"), [axis]
            ):
                shape = tensor.shape if (tensor := self.live(owner, names)) else ()
                index = self.integer(axis, names)
                return (
                    shape[index]
                    if index is not None and -len(shape) <= index < len(shape)
                    else None
                )
        live = self.live(node, names)
        return live.constant if live else None

    def integer(self, node: ast.AST | None, names: Names | None = None) -> int | None:
        found = self.constant(node, names)
        return found if type(found) is int else None

    def truth(self, test: ast.expr) -> bool | None:
        """Return what a plain condition comes to now, if that can be read."""
        match test:
            case ast.UnaryOp(ast.Not(), inner):
                return None if (found := self.truth(inner)) is None else not found
            case ast.Compare(
                left, [ast.Eq() | ast.Is() | ast.NotEq() | ast.IsNot() as op], [ast.Constant(right)]
            ):
                value = self.live(left)
                same = value and value.sort is Sort.CONSTANT and value.constant == right
                return None if value is None else bool(same) is isinstance(op, ast.Eq | ast.Is)
        value = self.live(test)
        return bool(value.constant) if value and value.sort is Sort.CONSTANT else None

    def length(self, node: ast.AST | None, names: Names | None = None) -> int | None:
        """Return how many items an expression gives when it is iterated."""
        if isinstance(node, ast.List | ast.Tuple):
            return len(node.elts)
        if not isinstance(node, ast.Call):
            return self.size(self.live(node, names))
        name, owner = callee(node), receiver(node)
        if name in ("range", "trange"):
            bounds = [n for n in (self.integer(a, names) for a in node.args) if n is not None]
            return (
                len(range(*bounds))
                if 0 < len(bounds) == len(node.args) and 0 not in bounds[2:]
                else None
            )
        if name in ("items", "values", "keys"):
            return self.length(owner, names)
        if name == "split":
            rows, each = (
                self.length(owner, names),
                self.integer(argument(node, "split_size", 0), names),
            )
            return (
                -(-rows // each)
                if rows and each
                else self.integer_member(self.live(owner), "n_splits")
            )
        if name in ("randperm", "arange") and len(node.args) == 1:
            return self.integer(node.args[0], names)
        return self.length(node.args[0], names) if name in WRAPPERS and node.args else None

    def integer_member(self, value: Value | None, name: str) -> int | None:
        found = self.member(value, name)
        return found.constant if found and type(found.constant) is int else None

    def size(self, value: Value | None) -> int | None:
        """Return what `len` would, working out a loader's and a data set's from their parts."""
        if value is None or value.length is not None:
            return value.length if value else None
        if value.is_a(LOADER):
            rows, batch = (
                self.size(self.member(value, "dataset")),
                self.integer_member(value, "batch_size"),
            )
            return -(-rows // batch) if rows and batch else None
        if value.is_a("torch.TensorDataset"):
            return self.size(self.latest(self.member(value, "tensors")))
        if value.is_a("torch.Subset"):
            return self.size(self.member(value, "indices"))
        if value.is_a("tqdm.tqdm"):
            return self.integer_member(value, "total")
        match self.method(value, "__len__"):
            case ast.FunctionDef(args=ast.arguments(args=[own]), body=[*_, ast.Return(result)]):
                inner = [n for n in ast.walk(result or own) if isinstance(n, ast.Attribute)]
                cyclic = any(self.live(n, {own.arg: value}) is value for n in inner)
                return None if cyclic else self.integer(result, {own.arg: value})
        return None

    def device(self, place: ast.AST) -> str:
        """Return the card, as code at some place would name it."""
        spellings = (self.notebook.device, self.notebook.device.removesuffix(":0"))
        function = self.function(place)
        for name in ("device", "DEVICE"):
            value, binder = self.at(Path(name)), self.inherited_from(name)
            early = binder is not None and self.order(binder) < self.order(place)
            if (
                value
                and value.constant in spellings
                and early
                and not (function and name in self.binders(function))
            ):
                return name
        return f'"{spellings[1]}"'


def _worked_out(operation: Callable[[Any, Any], Any], left: Constant, right: Constant) -> Constant:
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        return None
    try:
        result = operation(left, right)
    except (ArithmeticError, TypeError, ValueError):
        return None
    return result if isinstance(result, int | float) else None
