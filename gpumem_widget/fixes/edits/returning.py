"""Keeping right the code that reads what now waits on the host: parts return, and wholes stay."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from gpumem_widget.fixes.cells.derived import derived
from gpumem_widget.fixes.cells.edits import Change
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.gradients import gradient_calls, module_calls
from gpumem_widget.fixes.cells.live import WRAPPERS
from gpumem_widget.fixes.cells.nodes import (
    arguments,
    callee,
    first_index,
    is_load,
    is_store,
    last_name,
    names_in,
    receiver,
    results,
    within,
)
from gpumem_widget.fixes.cells.origins import Place, origins
from gpumem_widget.fixes.cells.source import ADDERS
from gpumem_widget.fixes.edits.moving import moved, on_card
from gpumem_widget.model.notebook import Sort

_PICKS = ("sample", "choice", "choices", "pop", "popleft", "get", "next")
_LEAVES_THE_HOST = (
    "cuda",
    "item",
    "tolist",
    "numpy",
    "len",
    "size",
    "print",
    "int",
    "numel",
    "dim",
)
_GIVE_A_TENSOR = ("view", "unsqueeze", "permute", "float", "to", "cuda", "softmax", "sigmoid")
_NO_TENSOR = (ast.Slice, ast.Starred, ast.GeneratorExp, ast.Lambda, ast.JoinedStr, ast.Constant)
_SAME_ITEMS = (*WRAPPERS, "items", "values", "sorted")
_JOINS = ("cat", "concat", "concatenate", "stack", "vstack", "hstack", "column_stack", "einsum")
_TYPES = ("float", "bfloat", "half", "double", "int", "uint", "long", "bool", "complex")
_NOT_A_READ = (*ADDERS, "clear", "setdefault", "keys", "update", "shape", "dtype")


def bring_back(change: Change, reads: Iterable[ast.AST]) -> None:
    """Edit each use of some reads, so that no operation has its operands on two devices."""
    uses = _Uses(change, [read for read in reads if not _is_a_condition(change.program, read)])
    # Whether a change in place is made on the host depends on where its target came from.
    uses.reached = set(derived(change.program, uses.reads, uses.leaves, uses.returns))
    flow = list(derived(change.program, uses.reads, uses.leaves, uses.returns))
    on_host = {node for node in flow if not uses.returns(node) or uses.loop_over(node)}
    for node in flow:
        if isinstance(node, ast.expr):
            uses.edit(node, on_host)
    for statement in within(change.program.running, ast.AugAssign):
        if statement.value not in on_host and uses.is_hosted(statement.target):
            uses.to_host([statement.value])
    for target in filter(is_store, within(change.program.running, ast.Subscript)):
        if target.value in on_host:
            uses.indices_to_host(target, on_host)


def _is_a_condition(program: Flow, node: ast.AST) -> bool:
    """Whether a read only asks if there is anything yet."""
    match outer := program.parent(node):
        case ast.UnaryOp(ast.Not()):
            return True
        case ast.BoolOp():
            return _is_a_condition(program, outer)
    return getattr(outer, "test", None) is node


class _Uses:
    def __init__(self, change: Change, reads: list[ast.AST]) -> None:
        self.change, self.program, self.reads = change, change.program, reads
        self.reached: set[ast.AST] | None = None
        """All that may be made from the reads, once that is known."""

    def leaves(self, node: ast.AST) -> bool:
        """Whether a node has no tensor on the host any more."""
        written = isinstance(node, ast.Subscript) and not is_load(node)
        return (
            self._is_sent(node)
            or written
            or callee(node) in _LEAVES_THE_HOST
            or last_name(node) in _NOT_A_READ
            or self._runs_a_model(node)
        )

    def _is_sent(self, node: ast.AST) -> bool:
        """Whether a node is a `to` that names the card, and not only a type."""
        given = (n for n in arguments(node) if self.program.constant(n) != "cpu")
        types = (*_TYPES, "dtype")
        return callee(node) == "to" and any(not last_name(n).startswith(types) for n in given)

    def _runs_a_model(self, node: ast.AST) -> bool:
        """Whether a node calls a module that has something on the card, if only a buffer."""
        if not isinstance(node, ast.Call):
            return False
        program = self.program
        module = program.live(receiver(node) if callee(node) == "update" else node.func)
        is_to_come = not program.called(node) and _is_on_card(program, node.func)
        parts = program.members(module) if module and module.sort is Sort.MODULE else ()
        return (
            any(call is node for call, _ in module_calls(program, node))
            or any(part.on_card for _, part in parts)
            or callee(node) == "generate"
            or (module is None and isinstance(node.func, ast.Name) and is_to_come)
        )

    def is_hosted(self, target: ast.expr) -> bool:
        """Whether something that is changed in place was made from what is on the host."""
        while isinstance(target, ast.Subscript) and target not in self.reads:
            target = target.value
        made = (
            [target, *_sources(self.program, target)] if isinstance(target, ast.Name) else [target]
        )
        reached = (self.reached or set()) - {target} | set(self.reads)
        return any(node in reached and not self.returns(node) for node in made)

    def _changes_the_card(self, node: ast.expr) -> bool:
        """Whether a node is an operand of a change in place to a tensor that stays on the card."""
        parent = self.program.parent(node)
        match self.program.parent(parent) if isinstance(parent, ast.keyword) else parent:
            case ast.AugAssign(target, _, value) if value is node:
                pass
            case ast.Call(ast.Attribute(target, name) as method) if (
                method is not node and name.endswith("_")
            ):
                pass
            case _:
                return False
        known = self.reached is not None
        return known and not self.is_hosted(target) and _is_on_card(self.program, target)

    def loop_over(self, node: ast.AST) -> ast.For | None:
        """Return the loop that takes a node's items, if they are small."""
        parent = self.program.parent(node)
        if isinstance(parent, ast.For) and parent.iter is node:
            return None if _has_groups(self.program, parent.iter) else parent
        return None

    def _picks(self, node: ast.AST) -> bool:
        """Whether a node is a small part of what is on the host, taken again and again."""
        if callee(node) not in _PICKS and not _takes_some_rows(node):
            return False
        if getattr(self.program.parent(node), "slice", None) is node:
            return False  # an index works from the host, whatever it is an index of
        owner = node.value if isinstance(node, ast.Subscript) else receiver(node)
        large = (owner and _has_groups(self.program, owner)) or _is_taken_apart(self.program, node)
        return self.program.repeats(node) and not large

    def _meets_a_gradient(self, node: ast.AST) -> bool:
        parent = self.program.parent(node)
        apart = (n for n in _operands(parent) if not set(within(n, ast.AST)) & {node, *self.reads})
        return (
            any(_is_on_card(self.program, n, self.reads) for n in apart)
            and not only_holds(parent)
            and not isinstance(node, ast.Attribute)
            and bool(gradient_calls(self.program, [parent]))
        )

    def _places_a_model(self, node: ast.expr) -> bool:
        """Whether a node is the `X.device` that a model is sent to, which must stay the card."""
        call = self.program.parent(node)
        if last_name(node) != "device" or callee(call) != "to":
            return False
        model = receiver(call)
        return self.program.is_sort(model, Sort.MODULE) or callee(model)[:1].isupper()

    def returns(self, node: ast.AST) -> bool:
        """Whether a node's value goes back to the card."""
        if not isinstance(node, ast.expr):
            return False
        parent = self.program.parent(node)
        call = self.program.parent(parent) if isinstance(parent, ast.keyword) else parent
        given = self._runs_a_model(call) and node in arguments(call)
        return (
            given
            or self._places_a_model(node)
            or self._changes_the_card(node)
            or bool(self.loop_over(node))
            or self._picks(node)
            or self._meets_a_gradient(node)
        )

    def edit(self, node: ast.expr, on_host: set[ast.AST]) -> None:
        program, change = self.program, self.change
        if isinstance(node, ast.Subscript):
            self.indices_to_host(node, on_host)
            if node.value not in on_host and node not in self.reads and not self.returns(node):
                self.to_host([node.value])  # the index is on the host, and the result is as large
        elif isinstance(node, ast.List | ast.Tuple) and callee(program.parent(node)) in _JOINS:
            self.to_host(item for item in node.elts if item not in on_host)
        elif isinstance(node, ast.IfExp) and {node.body, node.orelse} & on_host:
            self.to_host(branch for branch in (node.body, node.orelse) if branch not in on_host)
        if loop := self.loop_over(node):
            names = program.text(loop.target)
            whole = f"({names})" if isinstance(loop.target, ast.Tuple) else names
            change.insert_before(
                loop.body[0], f"{names} = {moved(change)}({whole}, {program.device(loop)})"
            )
        elif self._places_a_model(node):
            change.replace(node, program.device(node))
        elif self.returns(node):
            self._to_card(node)
        elif not (
            node in self.reads
            or isinstance(node, ast.Subscript)
            or (isinstance(node, ast.Call) and program.called(node))
        ):
            hosted = on_host & {getattr(node, "func", None), *_operands(node)}
            sure = [n for n in hosted if n and not self._starts_elsewhere(n, on_host)]
            self.to_host(
                n for n in _operands(node) if not any(program.contains(h, n) for h in sure)
            )

    def _starts_elsewhere(self, node: ast.AST, on_host: set[ast.AST]) -> bool:
        """Whether a value is only beside the host's in a record, or is so only in later turns."""
        if isinstance(node, ast.Subscript) and last_name(node) and node not in self.reads:
            made = (place.node for place in origins(self.program, Place(node)) if not place.keys)
            return any(
                isinstance(self.program.parent(n), ast.Dict) and n not in on_host for n in made
            )
        if not isinstance(node, ast.Name) or node in self.reads:
            return False
        first = self.program.parent(self.program.binder(node) or node)
        return isinstance(first, ast.Assign) and first.value not in on_host

    def _to_card(self, node: ast.expr) -> None:
        program, parent = self.program, self.program.parent(node)
        method = parent.attr if isinstance(parent, ast.Attribute) else ""
        if method in ("cuda", *_NOT_A_READ) or (method and self._is_sent(program.parent(parent))):
            return
        source = program.live(node.value if isinstance(node, ast.Subscript) else node)
        plain = source.sort is Sort.TENSOR if source else not self._picks(node)
        if plain:
            self.change.call_on(node, f".to({program.device(node)})")
        else:
            self.change.wrap(node, f"{moved(self.change)}(", f", {program.device(node)})")

    def indices_to_host(self, node: ast.Subscript, on_host: set[ast.AST]) -> None:
        """Move an item's indices, and a value that is put at them. A slice takes any device's."""
        indices = getattr(node.slice, "elts", [node.slice])
        self.to_host(n for n in indices if n not in on_host)
        match self.program.parent(node):
            case ast.Assign(_, value) if value is not node and value not in on_host:
                if any(_is_on_card(self.program, index) for index in indices):
                    self.to_host([value])

    def to_host(self, nodes: Iterable[ast.expr]) -> None:
        """Move to the host those of some operands that would be tensors on the card."""
        for node in nodes:
            if not _is_on_card(self.program, node):
                continue
            if self.program.is_sort(node, Sort.TENSOR) or callee(node) in _GIVE_A_TENSOR:
                self.change.call_on(node, ".cpu()")
            else:
                self.change.wrap(node, f"{moved(self.change)}(", ', "cpu")')


def _takes_some_rows(node: ast.AST) -> bool:
    """Whether a node is an index that leaves rows out, and is no key of a record."""
    if not isinstance(node, ast.Subscript) or last_name(node):
        return False
    return ast.unparse(first_index(node)) not in (":", "...", "None")


def _is_taken_apart(program: Flow, node: ast.AST) -> bool:
    """Whether a loader or an inner loop takes batches from a value, as from a fold or a shuffle."""
    depth = len(program.loops(node))
    for name in derived(program, [node], lambda n: not isinstance(n, ast.Name | ast.Tuple)):
        use = program.parent(name)
        sliced = _takes_some_rows(use) and getattr(use, "value", None) is name
        if only_holds(use) or (sliced and len(program.loops(use)) > depth):
            return True
    return False


def _has_groups(program: Flow, node: ast.expr) -> bool:
    """Whether each item of a container is a whole list, such as a layer's, or is made of one."""
    for source in (place.node for place in origins(program, Place(node)) if not place.keys):
        if (latest := program.latest(program.live(source))) and latest.sort is Sort.LIST:
            return True
        inner = [one.iter for one in getattr(source, "generators", ())]
        if callee(source) in _SAME_ITEMS:
            inner = [*filter(None, [receiver(source)]), *arguments(source)]
        if any(_has_groups(program, one) for one in inner if not isinstance(one, ast.Starred)):
            return True
    return False


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    """Yield what an operation works on."""
    if isinstance(node, ast.Call):
        yield from filter(None, (receiver(node), *arguments(node)))
    elif isinstance(node, ast.BinOp | ast.Compare):
        yield from (n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr))


def only_holds(node: ast.AST) -> bool:
    """Whether a call puts tensors side by side, for their rows to be taken later."""
    name = callee(node)
    return name.endswith(("Dataset", "Loader", "split")) or name in ("Subset", *_SAME_ITEMS)


def is_used_in_parts(program: Flow, made: Iterable[ast.AST]) -> bool:
    """Whether the running code reads or fills some values a part at a time."""
    running = set(within(program.running, ast.AST))
    for node in derived(program, made, lambda _: False):
        use = program.parent(node)
        indexed = isinstance(use, ast.Subscript) and use.value is node
        if indexed and getattr(program.function(use), "name", "") == "__getitem__":
            return True
        looped = (indexed and program.repeats(use)) or getattr(use, "iter", None) is node
        if node in running and (looped or only_holds(use)):
            return True
    return False


def _is_on_card(program: Flow, node: ast.expr, hosted: Sequence[ast.AST] = ()) -> bool:
    """Whether an expression is a tensor on the card, or may be when it is worked out.

    What is made from some `hosted` nodes alone is not.
    """
    value = program.live(node)
    if isinstance(node, _NO_TENSOR) or any(
        isinstance(n, ast.Slice) for n in getattr(node, "elts", ())
    ):
        return False
    if value is not None and value.sort not in (Sort.TENSOR, Sort.CONSTANT):
        return False
    pending = [node]
    for one in (n for n in pending if n not in hosted):
        if on_card(program, program.live(one)) or last_name(one) in ("device", "cuda"):
            return True
        if str(program.constant(one)).startswith("cuda"):
            return True
        pending += (source for source in _sources(program, one) if source not in pending)
    return False


def _sources(program: Flow, node: ast.expr) -> list[ast.expr]:
    """Return the expressions that a value is worked out from, as far as it takes their device."""
    if callee(node) in ("cpu", *_LEAVES_THE_HOST[1:]) or last_name(node) in ("shape", "dtype"):
        return []
    if isinstance(node, ast.Call) and (function := program.called(node)):
        return [node.func, *results(function)]
    if not isinstance(node, ast.Name):
        inner = (
            getattr(n, "value", n) if isinstance(n, ast.keyword) else n
            for n in ast.iter_child_nodes(node)
        )
        return [n for n in inner if isinstance(n, ast.expr)] * (program.live(node) is None)
    if program.is_passing(node):
        around = (n for outer in program.ancestors(node) for n in getattr(outer, "generators", ()))
        return [n.iter for n in around if node.id in names_in(n.target)]
    binder = program.binder(node)
    if isinstance(binder, ast.arg) and (function := program.owner(node)):
        given = (
            program.passed(call, function).get(node.id) for call in program.call_sites(function)
        )
        return list(filter(None, given))
    # What has run already is as it is now.
    statement = program.statement(binder) if binder else None
    if statement is None or (program.live(node) and program.cell(statement) is not program.failed):
        return []
    source = getattr(statement, "iter", getattr(statement, "value", None))
    return [source] if source else []
