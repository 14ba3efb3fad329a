"""Whether the work at some place takes a gradient."""

import ast
import builtins
from collections.abc import Iterable, Iterator

from gpumem_widget.fixes.cells.derived import derived
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.nodes import (
    Function,
    arguments,
    callee,
    header,
    is_load,
    last_name,
    names_in,
    receiver,
    within,
)
from gpumem_widget.fixes.cells.origins import sites
from gpumem_widget.fixes.cells.source import GRADIENT_CALLS, path_of
from gpumem_widget.model.notebook import Sort, Value

_CUTS = (
    "item",
    "detach",
    "tolist",
    "numpy",
    "argmax",
    "argmin",
    "argsort",
    "len",
    "float",
    "int",
    "print",
    "size",
)
_NEED_A_GRAPH = ("backward", "retain_grad", "register_hook")
_GRADIENT_OFF = ("no_grad", "inference_mode")
_ONLY_HOLD = ("torch", "nn", "copy", "deepcopy", *dir(builtins))
"""What is known to take no gradient of a model that it is given."""
_EVALUATING_HOOKS = ("validation_step", "test_step", "predict_step", "prediction_step")


def cuts_graph(node: ast.AST) -> bool:
    """Whether a node's value is free of its operands' graphs."""
    if callee(node) == "float":  # the method keeps the graph, and the built-in does not
        return receiver(node) is None
    plain = isinstance(node, ast.Attribute) and node.attr in ("data", "shape")
    return plain or isinstance(node, ast.Compare) or callee(node) in _CUTS


def gradient_calls(program: Flow, origins: Iterable[ast.AST]) -> list[ast.AST]:
    """Return where a gradient is taken of something made from these, or where a library may."""
    found: list[ast.AST] = []
    origins, readers = list(origins), program.stored_gradient_calls
    for node in derived(program, [*origins, *_side_results(program, origins)], cuts_graph):
        parent, function = program.parent(node), program.function(node)
        given = isinstance(parent, ast.Call) and node is not parent.func
        if last_name(node) in _NEED_A_GRAPH or (given and _takes_one(program, parent)):
            found.append(parent)
        elif readers and isinstance(parent, ast.Assign | ast.AugAssign):
            found += (call for call, read in readers.items() if read & program.bound_by(parent))
        elif isinstance(node, ast.Return) and function and _returns_to_a_library(program, function):
            found.append(node)
    return list(dict.fromkeys(found)) or _asked_for_later(program, origins)


def _asked_for_later(program: Flow, code: list[ast.AST]) -> list[ast.AST]:
    """Return where the failed cell asks for a gradient by an input, and leaves it to the next."""
    asking = [
        line
        for line in program.failed.tree.body
        for node in within(header(line), ast.Attribute)
        if _asks_for_a_gradient(program, node) and last_name(node.value) in names_in(code)
    ]
    return [*asking] if asking and not program.calls(program.running, *GRADIENT_CALLS) else []


def _asks_for_a_gradient(program: Flow, node: ast.Attribute) -> bool:
    tensor = program.live(node.value)
    sets = node.attr == "requires_grad_" or (node.attr == "requires_grad" and not is_load(node))
    return sets and tensor is not None and tensor.needs_grad


def _side_results(program: Flow, code: list[ast.AST]) -> Iterator[ast.AST]:
    """Yield what the models that some code calls leave beside their results: in hooks or layers."""
    layers = {name for _, module in module_calls(program, code) for name in module.weights.layers}
    for _, hook in program.hooks if layers else ():
        given = {parameter.arg for parameter in within(hook.args, ast.arg)} - {"self"}
        yield from (n for n in within(hook.body, ast.Name) if n.id in given and is_load(n))
    for forward in program.forwards(sorted(layers)):
        lines = within(forward.body, ast.Assign)
        yield from (line.value for line in lines if isinstance(line.targets[0], ast.Attribute))


def _takes_one(program: Flow, call: ast.AST) -> bool:
    hidden = isinstance(call, ast.Call) and program.hidden_gradients(call)
    return callee(call) in GRADIENT_CALLS or bool(hidden)


def hands_over_a_model(program: Flow, call: ast.Call) -> bool:
    """Whether a call runs a library's code that has a model, as an attack or a trainer does."""
    owners = [value for node in (call.func, receiver(call)) if (value := program.live(node))]
    known = program.called(call) or program.in_a_file(call) is not None
    if known or any(owner.sort not in (Sort.OBJECT, Sort.CODE) for owner in owners):
        return False
    if (path := path_of(call.func)) and path.root in _ONLY_HOLD:
        return False
    handed = filter(None, (*map(program.live, arguments(call)), *owners))
    return any(part.weights.bytes for value in handed for _, part in program.inside(value, 1))


def _returns_to_a_library(program: Flow, function: Function) -> bool:
    return not program.results_of(function) and function.name not in _EVALUATING_HOOKS


def is_off(program: Flow, node: ast.AST) -> bool:
    """Whether some code stands under `no_grad`, in its own function."""
    function = program.function(node)
    blocks = (s for s in program.enclosing(node) if isinstance(s, ast.With))
    around = [
        *(item.context_expr for s in blocks for item in s.items),
        *(function.decorator_list if function else ()),
    ]
    return any((callee(part) or last_name(part)) in _GRADIENT_OFF for part in around)


def module_calls(program: Flow, code: ast.AST | Iterable[ast.AST]) -> list[tuple[ast.Call, Value]]:
    """Return the calls of modules that have weights, and of their methods that run them."""
    found = []
    for call in within(code, ast.Call):
        module = program.live(call.func)
        if module is None and isinstance(call.func, ast.Attribute) and runs_module(program, call):
            module = program.live(call.func.value)
        if module is not None and module.sort is Sort.MODULE and module.weights.bytes:
            found.append((call, module))
    return found


def runs_module(program: Flow, call: ast.Call) -> bool:
    """Whether a method's name says that it runs its module's layers."""
    name = callee(call)
    return name.startswith(("forward", "encode", "decode", "extract_", "get_")) and (
        name.startswith(("forward", "encode", "decode")) or name.endswith("features")
    )


def serves_training(program: Flow, function: Function | None) -> bool:
    """Whether other cells take a gradient through a function, so that its graphs must stay."""
    others = set(sites(program, function)) - set(program.call_sites(function)) if function else ()
    return bool(gradient_calls(program, others))
