"""Reading expressions for what they do with rows."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.gradients import runs_module
from gpumem_widget.fixes.cells.nodes import (
    Comprehension,
    Function,
    argument,
    arguments,
    callee,
    header,
    last_name,
    receiver,
    within,
)
from gpumem_widget.fixes.cells.source import path_of
from gpumem_widget.fixes.rows.indexing import indexed
from gpumem_widget.fixes.rows.mixing import left_behind, needs_all_rows
from gpumem_widget.fixes.rows.operations import (
    FACTORIES,
    LOSSES,
    OPERATIONS,
    Use,
    loss,
    summed_products,
)
from gpumem_widget.fixes.rows.outputs import output, result_shape
from gpumem_widget.fixes.rows.parts import (
    UNKNOWN,
    Join,
    Part,
    Shape,
    broadcast,
    collected,
    either,
    field_of,
    made,
    of_joined,
    with_cuts,
)
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.facts import Record
from gpumem_widget.model.notebook import DRAWS, MIXES_ROWS, Sort, Value

UNEVEN = "uneven mean"
"""The trait of a loss that weighs its targets or ignores some, so that rows count unequally."""
_MOST_AXES = 6
_WIDEST = 4
"""A value may take this many times what it would in float32."""
_BUILT_IN = ("sum", "max", "min", "any", "all", "float", "int")
_GROWING = ("interpolate", "unfold", "repeat", "conv1d", "conv2d", "conv3d", "embedding", "stft")
_WHOLE_AXES = (":", "...", "None")
_VIEWING = ("squeeze", "unsqueeze", "view", "reshape", "flatten", "transpose", "permute")
_COPYING = ("cpu", "clone")
_LAWS = ("Normal", "Laplace", "Cauchy", "StudentT", "Poisson", "Bernoulli", "Gamma", "Beta")


@dataclass
class Expressions(ABC):
    """One reading, for work on `rows` rows. `bound` has the names that the pieces bind."""

    program: Flow
    rows: int
    records: Sequence[Record] = ()
    shapes: Mapping[ast.AST, Shape] = field(default_factory=dict)
    """The shapes of expressions that no name keeps."""
    large_outputs: bool = False
    asked: int = 0
    """The bytes of the failed request, which are taken for a value that has grown unmeasured."""
    result: Shape = None
    """The shape of what the failed model gives, where a rehearsal has shown it."""
    bound: dict[str, Part] = field(default_factory=dict)
    seen: list[Part] = field(default_factory=list)
    """Every value that it has worked out, for the largest of them."""
    traits: set[str] = field(default_factory=set)
    triangles: list[ast.Call] = field(default_factory=list)
    """The calls whose diagonal must move with each piece."""
    _depth: int = 0

    def part(self, node: ast.expr) -> Part:
        """Return what an expression does with rows."""
        shadowed = any(str(path_of(n)) in self.bound for n in within(node, ast.expr) if path_of(n))
        if shadowed and str(path_of(node)) in self.bound and not isinstance(node, ast.Name):
            return self.bound[str(path_of(node))]
        if not shadowed and (value := self.program.live(node)) is not None:
            return self._leaf(node, value)
        try:
            found = self._worked_out(node)
        except (IndexError, ValueError):  # arguments that torch itself would refuse
            raise Unsure from None
        if found.cuts is None and found.whole and not shadowed:
            shape = self.shapes.get(node, found.shape)
            sliced = isinstance(node, ast.Subscript) and found.shape is not None
            if (sliced or node in self.shapes) and shape and shape[0] == self.rows:
                return Part(shape, cuts=frozenset([node]))
        self.seen.append(found)
        return found

    def _leaf(self, node: ast.expr, value: Value) -> Part:
        if value.sort is Sort.CONSTANT and _is_added_to(self.program, node):
            return UNKNOWN  # a total that starts as 0 may be a tensor in the next turn
        if value.sort in (Sort.TENSOR, Sort.ARRAY):
            return Part(value.shape, cuts=frozenset([node]) if value.length == self.rows else None)
        members = (
            {link.key: self._leaf(node, member) for link, member in self.program.members(value)}
            if value.sort is Sort.DICT
            else {}
        )
        if members and all(part.has_rows for part in members.values()):
            return Part(None, cuts=frozenset([node]), join=Join.FIELDS, fields=members)
        many = value.sort in (Sort.LIST, Sort.DICT, Sort.TUPLE)
        return UNKNOWN if many and any(v.shape for _, v in self.program.inside(value)) else Part()

    def _worked_out(self, node: ast.expr) -> Part:
        match node:
            case ast.Constant():
                return Part()
            case ast.Name(name):
                return self.bound.get(name, UNKNOWN)
            case ast.UnaryOp(ast.USub() | ast.UAdd() | ast.Invert(), operand):
                return self.part(operand)
            case ast.BinOp(left, ast.MatMult(), right) if turned := self._turned_piece(left):
                return summed_products(turned, self.part(right))
            case ast.BinOp(left, op, right):
                return self._arithmetic(self.part(left), op, self.part(right))
            case ast.Compare(
                left,
                [ast.Eq() | ast.NotEq() | ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()],
                [right],
            ):
                return broadcast([self.part(left), self.part(right)], self.rows)
            case ast.Attribute(owner, "shape"):
                return self._length(owner, None)
            case ast.Attribute(owner, "pi" | "e" | "tau" | "inf") if is_package(
                self.program, owner
            ):
                return Part()
            case ast.Attribute(owner, name):
                return self._attribute(self.part(owner), name)
            case ast.Subscript():
                return self._subscript(node)
            case ast.Call():
                return self._call(node)
            case ast.Tuple(items) | ast.List(items):
                return collected(list(map(self.part, items)))
            case ast.GeneratorExp() | ast.ListComp():
                return self._each(node)
            case ast.IfExp(test, one, other):
                self._opaque(test)
                return either(self.part(one), self.part(other))
        return self._opaque(node)

    def _each(self, node: ast.GeneratorExp | ast.ListComp) -> Part:
        """Read one expression that is worked out for each of a few numbers."""
        match node.generators:
            case [ast.comprehension(ast.Name(name), source, [])] if callee(source) == "range":
                if all(self.part(bound).cuts is None for bound in arguments(source)):
                    item = replace(self, bound={**self.bound, name: Part()}).part(node.elt)
                    if item.cuts is not None and not item.whole:
                        return collected([item] * _MOST_AXES)
        return self._opaque(node)

    def _turned_piece(self, node: ast.expr) -> Part | None:
        """Return the matrix of some rows that an expression transposes, if it is never whole."""
        match node:
            case ast.Attribute(owner, "T" | "mT") | ast.Call(ast.Attribute(owner, "t")):
                part = self.part(owner)
                return part if part.rank == 2 and not part.whole else None
        return None

    def _opaque(self, node: ast.expr) -> Part:
        paths = filter(None, map(path_of, within(node, ast.expr)))
        if not all(self.bound.get(str(path), UNKNOWN).whole for path in paths):
            raise Unsure
        return Part() if self.program.constant(node) is not None else UNKNOWN

    def _arithmetic(self, left: Part, op: ast.operator, right: Part) -> Part:
        if isinstance(op, ast.MatMult):
            return OPERATIONS["matmul"](Use("matmul", [left, right], lambda *_: None, 2, self.rows))
        totals = [
            part for part in (left, right) if part.join in (Join.MEAN, Join.SUM) and not part.whole
        ]
        if not totals:
            return broadcast([left, right], self.rows)
        other = right if totals[0] is left else left
        adds = isinstance(op, ast.Add | ast.Sub)
        if len(totals) == 2 and adds and left.join is right.join:
            return replace(left, cuts=(left.cuts or frozenset()) | (right.cuts or frozenset()))
        scales = isinstance(op, ast.Mult) or (isinstance(op, ast.Div) and other is right)
        if other.whole and (scales or (adds and totals[0].join is Join.MEAN)):
            return totals[0]
        raise Unsure

    def _attribute(self, owner: Part, name: str) -> Part:
        if name in ("dtype", "device", "ndim"):
            return Part()
        if owner.join is Join.FIELDS:
            return field_of(owner, name)
        if name == "data":
            return owner
        if name == "mT" and (owner.rank or 0) > 2 and owner.shape:
            return made((*owner.shape[:-2], *owner.shape[:-3:-1]), [owner])
        return owner.uncut(owner.shape and owner.shape[::-1] if name in ("T", "mT") else None)

    def _length(self, owner: ast.expr, axis: int | None) -> Part:
        """Return the length of an axis, or the whole shape. A piece has another first length."""
        part = self.part(owner)
        first = replace(part, shape=(), join=Join.ROWS, large=False)
        if axis is None:
            lengths: dict[str | int, Part] = dict.fromkeys(range(1, _MOST_AXES), Part())
            return replace(first, fields={**lengths, 0: first})
        return first if part.axis(axis) == 0 else Part()

    def _subscript(self, node: ast.Subscript) -> Part:
        key = self.program.constant(node.slice)
        if isinstance(node.value, ast.Attribute) and node.value.attr == "shape":
            return self._length(node.value.value, key if type(key) is int else None)
        owner = self.part(node.value)
        if owner.join is Join.FIELDS and (isinstance(key, str) or type(key) is int):
            return field_of(owner, key)
        match node.slice:
            case ast.Slice(None, ast.Constant(int(count)), None) if owner.join is Join.FIELDS:
                return collected([field_of(owner, index) for index in range(count)])
        if isinstance(key, str):
            return owner if owner.shape is None else owner.uncut(None)
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        return self._indexing(owner, items)

    def _indexing(self, owner: Part, items: list[ast.expr]) -> Part:
        program, first = self.program, items[0]
        bounds = (ast.iter_child_nodes(i) if isinstance(i, ast.Slice) else [i] for i in items)
        parts = [self.part(n) for nodes in bounds for n in nodes if isinstance(n, ast.expr)]
        shape = indexed(owner.shape, items, program)
        if ast.unparse(first) in (":", "..."):
            narrows = any(program.integer(item) is not None for item in items)
            # A second slice shows an axis beside the rows'.
            flat = not any(isinstance(item, ast.Slice) for item in items[1:])
            narrowed = (owner.narrowed or narrows) and flat
            found = made(shape, [owner], parts)
            view = owner.view or any(ast.unparse(item) not in _WHOLE_AXES for item in items)
            return replace(found, large=owner.large and not narrows, narrowed=narrowed, view=view)
        if len(items) == 1 and self._lists_rows(first) and parts[0].has_rows:
            lists, rest = parts[0].shape, owner.shape
            return made(None if lists is None or rest is None else lists + rest[1:], parts, [owner])
        return made(shape, [], [owner, *parts])

    def _lists_rows(self, index: ast.expr) -> bool:
        """Whether an index is neither a slice nor a mask, which picks rows and lists none."""
        value = self.program.live(index)
        mask = isinstance(index, ast.Compare) or (value is not None and value.item_size <= 1)
        return not (mask or isinstance(index, ast.Slice))

    def _call(self, call: ast.Call) -> Part:
        program, name, owner = self.program, callee(call), receiver(call)
        module = program.live(call.func) or (
            program.live(owner) if runs_module(program, call) else None
        )
        if module is not None and module.sort is Sort.MODULE:
            return self._module(call, module)
        if function := program.called(call):
            return self._function(call, function)
        if name in ("len", "size") and (measured := owner or next(iter(call.args), None)):
            axis = 0 if name == "len" else program.integer(argument(call, "dim", 0))
            return self._length(measured, axis)
        if owner is None and name in _BUILT_IN:
            if all(isinstance(given, ast.Constant) for given in call.args):
                return Part()
            terms = self.part(call.args[0]) if name == "sum" and len(call.args) == 1 else UNKNOWN
            if terms.join is Join.FIELDS and isinstance(call.args[0], Comprehension):
                return terms.fields[0]
            return self._opaque(call)
        return self._operation(call, None if is_package(program, owner) else owner)

    def _operation(self, call: ast.Call, tensor: ast.expr | None) -> Part:
        """Read a call of one of torch's functions, or of a method of a `tensor`."""
        name, given = callee(call).removesuffix("_"), [*filter(None, [tensor]), *call.args]
        if name in ("cat", "stack") and tensor is None and given:
            return self._joined(call)
        if name == "log_prob" and callee(tensor) in _LAWS:
            return broadcast([*map(self.part, [*arguments(tensor), *call.args])], self.rows)
        if tensor is not None and (first := self.part(tensor)).join is not Join.ROWS:
            return of_joined(first, callee(call))
        is_triangle = name in ("triu", "tril") and given and not self._depth
        if is_triangle and (matrix := self.part(given[0])).has_rows and matrix.rank == 2:
            self.triangles.append(call)
            return matrix
        if name in ("expand", "view") and given[1:] and (like := _measured(given[1])):
            name, given = f"{name}_as", [given[0], like]
        if name == "eye" and not self._depth and [*map(self._constant, given)] == [self.rows]:
            return Part((self.rows, self.rows), cuts=frozenset([call]))
        if name in FACTORIES or name.startswith("new_"):
            return self._filled(call)
        if name not in OPERATIONS or not given:
            return self._opaque(call)
        if name in LOSSES.split():
            weighs = any(argument(call, keyword) for keyword in ("weight", "ignore_index"))
            self._note_loss(self.program.constant(argument(call, "reduction")), weighs)
        found = OPERATIONS[name](use := self._use(name, call, given))
        if name in (*_VIEWING, *_COPYING):
            found = replace(found, view=use.first.view and name in _VIEWING)
        return replace(found, large=True) if self.asked and name in _GROWING else found

    def _filled(self, call: ast.Call) -> Part:
        """Read the making of a new tensor. It has rows if its first length is their number."""
        lengths = lengths_of(call)
        others = [
            n for n in arguments(call) if n not in lengths and lengths != getattr(n, "elts", 0)
        ]
        if not lengths or any(isinstance(n, ast.Starred) for n in lengths):
            return self._opaque(call)
        first, *rest = map(self.part, [*lengths, *others])
        if any(part.cuts is not None for part in rest) or first.fields or first.shape != ():
            return self._opaque(call)
        shape = tuple(n if type(n) is int else None for n in map(self._constant, lengths))
        shape = shape if first.cuts is None else (self.rows, *shape[1:])
        if callee(call).startswith("rand") and first.whole and not self._depth:
            # Pieces draw other numbers, so only a draw that is itself too large is cut.
            large = shape[0] == self.rows and 0 < self.asked <= _WIDEST * Part(shape).bytes
            first = Part(cuts=(first.cuts or frozenset(lengths[:1])) if large else None)
        return made(shape, [first], rest)

    def _note_loss(self, reduction: object, weighs: bool) -> None:
        """Targets of -100 are ignored unless a loss says otherwise."""
        masks = any("-100" in cell.source for cell in self.program.cells)
        if reduction in (None, "mean") and (weighs or masks):
            self.traits.add(UNEVEN)

    def _use(self, name: str, call: ast.Call, given: list[ast.expr], **defaults: Any) -> Use:
        def constant(keyword: str, position: int) -> Any:
            node = argument(call, keyword) or (
                given[position] if 0 <= position < len(given) else None
            )
            return defaults.get(keyword) if node is None else self._constant(node)

        nodes = [*given, *(keyword.value for keyword in call.keywords)]
        parts = [
            Part()
            if self._constant(n) is not ...
            and not any(within(n, ast.Call))
            and not any(within(n, ast.Subscript))
            else self.part(n)
            for n in nodes
        ]
        parts = [
            Part()
            if isinstance(n, ast.Attribute) and p is not None and p.shape is None and p.cuts is None
            else p
            for n, p in zip(nodes, parts)
        ]
        return Use(name, parts, constant, len(given), self.rows)

    def _constant(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Tuple | ast.List):
            items = tuple(map(self._constant, node.elts))
            return ... if ... in items else items
        found = (
            None
            if any(n.id in self.bound for n in within(node, ast.Name))
            else self.program.constant(node)
        )
        return ... if found is None else found

    def _joined(self, call: ast.Call) -> Part:
        items, axis = (
            getattr(call.args[0], "elts", None),
            self.program.integer(argument(call, "dim", 1) or argument(call, "axis")),
        )
        if not items or not axis:
            return self._opaque(call)
        parts = list(map(self.part, items))
        return made(None, parts) if parts[0].axis(axis) else made(None, [], parts)

    def _module(self, call: ast.Call, module: Value) -> Part:
        program = self.program
        if module.is_a("torch._Loss") and not module.is_users:
            reduction, weight = (program.member(module, n) for n in ("reduction", "weight"))
            ignored = program.integer_member(module, "ignore_index")
            weighs = weight is not None and weight.sort is Sort.TENSOR
            self._note_loss(reduction and reduction.constant, weighs or ignored not in (None, -100))
            return loss(self._use("", call, call.args, reduction=reduction and reduction.constant))
        if ("Loss" in module.class_name and not module.is_users) or module.is_a(
            "torchmetrics.Metric"
        ):
            return self._opaque(call)
        if not module.weights.bytes and (function := program.called(call)):
            return self._function(call, function)
        return self._layers(call, module)

    def _layers(self, call: ast.Call, module: Value) -> Part:
        """Read a model's call, which takes each row by itself unless its arguments forbid."""
        program, layers = self.program, module.weights.layers
        nodes = (n.value if isinstance(n, ast.Starred) else n for n in arguments(call))
        parts = list(map(self._given, nodes))
        cut = [replace(part, join=Join.ROWS) for part in parts if part.cuts is not None]
        kept = [part for part in parts if part.cuts is None]
        square = any(part.shape == (self.rows, self.rows) for part in cut[1:])
        elsewhere = any(part.shape is None or self.rows in part.shape[1:2] for part in kept)
        if square or elsewhere or needs_all_rows(program, module, self.rows):
            return made(None, [], parts)
        self.traits |= layers & {MIXES_ROWS, DRAWS}
        for read in left_behind(program, module) if cut else ():
            self.bind(read, made(None, cut, kept))
        first = next(iter(parts[0].fields.values()), parts[0]).shape if parts else None
        rehearsed = self.result if program.live(call.func) is program.model else None
        shape = rehearsed or result_shape(program, call, module, first)
        found = made(shape if shape and shape[0] == self.rows else None, cut, kept)
        found = replace(found, large=self.large_outputs and module is program.model)
        return output(program, self.records, call, module, found, first)

    def _given(self, node: ast.expr) -> Part:
        """Read a model's argument. Beside tensors, a list may have an item for each row."""
        part, value = self.part(node), self.program.live(node)
        listed = value is not None and value.sort is Sort.LIST and value.length == self.rows
        beside = isinstance(self.program.parent(node), ast.keyword)
        return Part(None, cuts=frozenset([node])) if listed and beside and part.whole else part

    @abstractmethod
    def _function(self, call: ast.Call, function: Function) -> Part:
        """Read a call of one of the user's functions, which takes reading its statements."""

    def bind(self, target: ast.expr, part: Part) -> frozenset[ast.expr]:
        """Give a target its value for one piece."""
        if isinstance(target, ast.Tuple):
            numbers = part.cuts is None and part.shape == ()
            for index, item in enumerate(target.elts):
                if last_name(item) != "_":
                    self.bind(item, part if numbers else field_of(part, index))
        elif (path := path_of(target)) is None or (path.links and self._depth):
            raise Unsure
        else:
            self.bound[str(path)] = (
                part if part.cuts is None else with_cuts(part, frozenset(), False)
            )
        return part.cuts or frozenset()


def lengths_of(call: ast.Call) -> list[ast.expr]:
    """Return the lengths of the tensor that a call such as `torch.zeros` makes."""
    if callee(call).removeprefix("new_") not in FACTORIES:
        return []
    listed = (n.elts for n in arguments(call) if isinstance(n, ast.Tuple | ast.List))
    return next(listed, call.args * (callee(call) not in ("randint", "full", "new_full")))


def _measured(node: ast.expr) -> ast.expr | None:
    """Return the tensor whose whole shape an expression is."""
    match node:
        case ast.Attribute(owner, "shape") | ast.Call(ast.Attribute(owner, "size"), [], []):
            return owner
    return None


def is_package(program: Flow, node: ast.expr | None) -> bool:
    """Whether what a call is made on is a package such as `torch.nn.functional`, or nothing."""
    root = next(within(node, ast.Name), None) if node else None
    return node is None or (program.is_sort(root, Sort.CODE) and not any(within(node, ast.Call)))


def _is_added_to(program: Flow, node: ast.expr) -> bool:
    """Whether a name is read in a loop by the statement that also assigns it."""
    assigned = program.bound_by(header(program.statement(node)))
    return isinstance(node, ast.Name) and node.id in assigned and bool(program.loops(node))
