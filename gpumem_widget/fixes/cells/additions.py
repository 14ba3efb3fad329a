"""Where code adds to something in place, and what of that no variable shows."""

import ast
from collections.abc import Iterator

from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.nodes import Function, argument, callee, default_of, receiver, within
from gpumem_widget.fixes.cells.source import ADDERS

_IN_PLACE = (
    "add_", "sub_", "mul_", "div_", "index_add_", "scatter_add_", "scatter_reduce_", "addmm_",
)  # fmt: skip


def added_by(node: ast.AST) -> ast.expr | None:
    """Return what a node adds to in place, if it does."""
    match node:
        case ast.AugAssign(target):
            return target
        case ast.Attribute(owner, name) if name in (*ADDERS, *_IN_PLACE):
            return owner
        case ast.Call(ast.Attribute(ast.Attribute(), "at"), [array, *_]):  # as `np.add.at` does
            return array
        case ast.Call() if callee(node) == "index_put_" and argument(node, "accumulate", 2):
            return receiver(node)
        case ast.Call(args=given) if out := argument(node, "out"):
            return next((one for one in given if ast.unparse(one) == ast.unparse(out)), None)
    return None


def additions(code: list[ast.AST] | list[ast.stmt]) -> Iterator[ast.expr]:
    """Yield all that some code adds to in place."""
    return filter(None, map(added_by, within(code, ast.AST)))


def appended_files(program: Flow, code: list[ast.AST]) -> Iterator[str]:
    """Yield the files that some code opens to append to, as the user wrote them."""
    for call in within(code, ast.Call):
        mode = argument(call, "mode", 1 if callee(call) == "open" else None)
        if call.args and program.constant(mode) in ("a", "a+", "ab", "at"):
            yield program.text(call.args[0])


def functions_with_state(program: Flow, code: list[ast.AST]) -> Iterator[str]:
    """Yield the earlier cells' functions that some code calls, if they keep a count or a list."""
    for call in within(code, ast.Call):
        name = call.func
        if isinstance(name, ast.Name) and name.id in program.inherited and program.is_global(name):
            binder = program.inherited_from(name.id)
            own = isinstance(binder, Function) and _adds_to_its_own(program, call, binder)
            if own or any(_adds_to_a_closure(program, f) for f in _makers(program, binder)):
                yield name.id


def _roots(function: Function) -> list[ast.Name]:
    """Return the names at the start of what a function adds to."""
    return [name for one in additions(function.body) for name in [*within(one, ast.Name)][:1]]


def _adds_to_its_own(program: Flow, call: ast.Call, function: Function) -> bool:
    """Whether a call adds to the function's attributes, or to a default that all calls share."""
    names = {name.id for name in _roots(function)} - set(program.passed(call, function))
    defaults = (default_of(function, name) for name in names)
    shared = ast.List | ast.Dict | ast.Set | ast.Call
    return function.name in names or any(isinstance(default, shared) for default in defaults)


def _makers(program: Flow, binder: ast.AST | None) -> list[Function]:
    """Return the user's functions that returned a variable's value, or decorated it."""
    value = getattr(program.statement(binder), "value", None) if binder else None
    makers = [getattr(one, "func", one) for one in getattr(binder, "decorator_list", ())]
    makers += [value.func] if isinstance(value, ast.Call) else []
    defined = (program.binder(name) for name in makers if isinstance(name, ast.Name))
    return [function for function in defined if isinstance(function, Function)]


def _adds_to_a_closure(program: Flow, maker: Function) -> bool:
    inner = (f for f in ast.walk(maker) if isinstance(f, Function) and f is not maker)
    return any(program.owner(name) is maker for function in inner for name in _roots(function))
