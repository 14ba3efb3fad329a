"""The form of what a module's call gives: a tensor, or a tuple or a record of them."""

import ast
from collections.abc import Sequence
from dataclasses import replace

from gpumem_widget.fixes.cells.derived import derived
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.nodes import (
    Function,
    argument,
    arguments,
    callee,
    default_of,
    receiver,
    results,
    within,
)
from gpumem_widget.fixes.cells.origins import Place, origins
from gpumem_widget.fixes.rows.mixing import is_a_total, is_ragged, loses_its_rows
from gpumem_widget.fixes.rows.operations import LOSSES
from gpumem_widget.fixes.rows.parts import Join, Part, Shape, collected
from gpumem_widget.model.facts import Record
from gpumem_widget.model.notebook import Sort, Value

_SOME_FIELD = "*"
"""Stands for the fields of a result that all have rows, whatever they are called."""
_OF_A_TENSOR = ("shape", "T", "mT", "data", "dtype", "device", "ndim", "requires_grad", "grad_fn")
_ROWS = Part(None, cuts=frozenset())
_SEVERAL = ast.List([], ast.Load())
"""Stands for a result whose form is known only when it runs."""
_NOT_LOCAL = (
    "torch.Linear", "torch.MultiheadAttention", "torch._AdaptiveAvgPoolNd",
    "torch._AdaptiveMaxPoolNd", "torch.Flatten", "torch.RNNBase",
)  # fmt: skip
_DENSE = {
    "Module", "Sequential", "Linear", "Identity", "LayerNorm", "Dropout", "_DropoutNd", "ReLU",
    "LeakyReLU", "ELU", "GELU", "SiLU", "Tanh", "Sigmoid", "Softplus", "Softmax", "LogSoftmax",
    "BatchNorm1d", "_BatchNorm", "_NormBase",
}  # fmt: skip
_LABELS = ("labels", "start_positions", "next_sentence_label")
_DEEPEST = 8
_MOST_CHANNELS = 160
"""With no more, a result is taken for a picture of its input's size, and not for small features."""
_COLLECTIONS = (ast.List, ast.ListComp, ast.Dict, ast.DictComp, ast.Tuple)


def output(
    program: Flow,
    records: Sequence[Record],
    call: ast.Call,
    module: Value,
    rows: Part = _ROWS,
    given: Shape = None,
) -> Part:
    """Return a module's output. `rows` stands for each tensor in it that has the call's rows.

    `given` is the shape of its first input.
    """
    record = next((r for r in records if module.is_a(r.cls)), None)
    home, there, function = program, module, program.called(call)
    if not (function or record):
        home, there, function = _in_a_file(program, call, module)
    last = _return_taken(home, call, program.parent(call), function) if function else None
    if any(loses_its_rows(home, one) for one in getattr(last, "elts", [last] if last else [])[:1]):
        return rows.uncut(None)
    if is_ragged(program, module):
        return rows.uncut(None)
    if isinstance(last, ast.Tuple):
        return collected(_results(home, last.elts, rows))
    if record and not callee(call).endswith("features"):
        return _of_a_library(program, record, call, rows, _states(program, record, module, given))
    if module.is_a("torch.RNNBase", "torch.MultiheadAttention"):
        return replace(rows, join=Join.FIELDS, fields={0: rows})
    if last is None:
        return _by_its_uses(program, call, module, rows)
    return _of_an_expression(home, records, last, rows, there)


def _in_a_file(program: Flow, call: ast.Call, module: Value) -> tuple[Flow, Value, Function | None]:
    """Return the file that has the method which a call runs, the module there, and the method."""
    name = callee(call) if program.live(receiver(call)) is module else "forward"
    methods = ((home, there, home.method(there, name)) for home, there in program.files_of(module))
    return next((found for found in methods if found[2]), (program, module, None))


def _by_its_uses(program: Flow, call: ast.Call, module: Value, rows: Part) -> Part:
    """Return the form of a library's result, from what it declares and how the code takes it."""
    if _is_one_number(program, call):
        return replace(rows, join=Join.FIELDS)  # a loss of some kind, which cannot be read
    fields: dict[str | int, Part] = {_SOME_FIELD: rows} if module.gives_several else {}
    names = derived(program, [call], lambda node: not isinstance(node, ast.Name))
    # torch's own layers and their containers give tensors, but a traced model may give anything.
    layer = module.classes[0].startswith("torch.") and not module.is_a("torch.GraphModule")
    # A transformer with no head gives its first token's part of all the states.
    rows = replace(rows, view=not layer and "torch.LayerNorm" in module.weights.layers)
    for node in () if layer else names:
        match use := program.parent(node):
            case ast.Subscript(owner, index) if owner is node:
                key = program.constant(index)
                # A number picks a row from a tensor, and a whole field from a list.
                fields |= {key: rows} if isinstance(key, str) else {}
                fields |= {_SOME_FIELD: rows} if type(key) is int else {}
            case ast.Attribute(_, name) if name in ("items", "values", "keys"):
                fields[_SOME_FIELD] = rows
            case ast.Attribute(_, name) if name not in _OF_A_TENSOR:
                is_called = getattr(program.parent(use), "func", None) is use
                fields |= {} if is_called else {name: rows}
            case ast.Assign([ast.Tuple()]) | ast.For() | ast.comprehension():
                fields[_SOME_FIELD] = rows
    if any("loss" in str(key) for key in fields):
        return replace(rows, join=Join.FIELDS)
    return replace(rows, join=Join.FIELDS, fields={_SOME_FIELD: rows} | fields) if fields else rows


def _is_one_number(program: Flow, node: ast.AST, depth: int = _DEEPEST) -> bool:
    """Whether a value, or plain arithmetic on it, gets a call that only one number can."""
    match use := program.parent(node):
        case ast.Attribute(_, "backward" | "item"):
            return not arguments(program.parent(use))
        case ast.UnaryOp() | ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
            later: list[ast.AST] = [use]
        case ast.Assign([ast.Name() as name]):
            later = program.reads_of(name)
        case _:
            return False
    return depth > 0 and any(_is_one_number(program, one, depth - 1) for one in later)


def _branches(result: ast.expr) -> list[ast.expr]:
    if isinstance(result, ast.IfExp):
        return [*_branches(result.body), *_branches(result.orelse)]
    return [result]


def _return_taken(
    program: Flow, call: ast.Call, use: ast.AST, function: Function
) -> ast.expr | None:
    """Return what a function gives this call. Where it has several forms, the call must show."""
    forms = [form for result in results(function) for form in _branches(result)]
    if len({len(getattr(result, "elts", ())) for result in forms}) < 2:
        return forms[-1] if forms else None
    targets = getattr(use, "targets", [None])
    if count := len(getattr(targets[0], "elts", ())):
        return next((r for r in forms if len(getattr(r, "elts", ())) == count), _SEVERAL)
    flags = [name for name in program.passed(call, function) if default_of(function, name)]
    plain = [result for result in forms if not isinstance(result, ast.Tuple)]
    asked = all(_is_on_request(program, form) for form in forms if form not in plain)
    return plain[-1] if plain and asked and not flags else _SEVERAL


def _is_on_request(program: Flow, result: ast.expr) -> bool:
    """Whether a function gives a result only under a condition that is false unless it is set."""
    for outer in program.ancestors(result):
        match outer:
            case ast.If(test, body) | ast.IfExp(test, body) if result in within(body, ast.expr):
                given = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.IsNot)
                return given or isinstance(test, ast.Name) or program.truth(test) is False
    return False


def _of_an_expression(
    program: Flow, records: Sequence[Record], result: ast.expr, rows: Part, module: Value
) -> Part:
    """Return the form of what a user's model returns, other than a tuple that is written out."""
    source = result if result is _SEVERAL else _made_by(program, result)
    if isinstance(source, ast.Name):
        source = [place.node for place in origins(program, Place(source)) if not place.keys][-1]
    if isinstance(source, ast.Dict) and source.keys:
        keys = (str(program.constant(key)) for key in source.keys)
        parts = _results(program, source.values, rows)
        return replace(rows, join=Join.FIELDS, fields=dict(zip(keys, parts)))
    if isinstance(source, _COLLECTIONS) or callee(source) in ("list", "dict", "tuple"):
        return replace(rows, join=Join.FIELDS, fields={0: rows})
    inner = program.live(source.func) if isinstance(source, ast.Call) else None
    if (
        isinstance(source, ast.Call)
        and inner
        and inner.weights.bytes
        and not inner.is_a(module.classes[0])
    ):
        return output(program, records, source, inner, rows)
    if inner and inner.sort is Sort.CODE and callee(source)[:1].isupper():
        return replace(rows, join=Join.FIELDS)  # an object of some class
    return _results(program, [result], rows)[0]


def result_shape(program: Flow, call: ast.Call, module: Value, given: Shape) -> Shape:
    """Return the shape of a module's result, where its layer or a variable shows it."""
    if given and _is_dense(module) and program.live(call.func) is module:
        return (*given[:-1], last_width(program, module, "torch.Linear", "out_features") or None)
    if given and module.is_a("torch.Embedding"):
        return (*given, program.integer_member(module, "embedding_dim"))
    match program.parent(call):
        case ast.Assign([ast.Name() as name]) if not program.loops(call):
            if (value := program.live(name)) and value.sort is Sort.TENSOR:
                return value.shape
    if given and is_local(module) and program.live(call.func) is module:
        channels = last_width(program, module, "torch._ConvNd", "out_channels")
        return (given[0], channels, *given[2:]) if 0 < channels <= _MOST_CHANNELS else None
    return None


def _is_dense(module: Value) -> bool:
    """Whether a model is linear layers in a row, so that it changes only its input's last axis."""
    layers = {name.partition(".")[2] for name in module.weights.layers if "." in name}
    return module.is_a("torch.Linear") or ("Linear" in layers and layers <= _DENSE)


def is_local(module: Value) -> bool:
    """Whether a model is convolutional throughout, so that its result is a picture too."""
    layers = module.weights.layers
    return "torch._ConvNd" in layers and layers.isdisjoint(_NOT_LOCAL)


def last_width(program: Flow, module: Value, layer: str, setting: str) -> int:
    """Return a setting of a model's last layer of some class, or 0."""
    seen = {module.key}
    while not module.is_a(layer):
        inner = [m for _, m in program.members(module) if layer in m.weights.layers]
        if not inner or inner[-1].key in seen:
            return 0
        module = inner[-1]
        seen.add(module.key)
    return program.integer_member(module, setting) or 0


def _states(program: Flow, record: Record, module: Value, tokens: Shape) -> Shape:
    """Return the shape of the vectors that a model with no head gives for some tokens."""
    config = program.member(module, "config")
    width = next(
        filter(None, (program.integer_member(config, n) for n in record.widths.split())), 0
    )
    bare = module.class_name.endswith("Model") and not program.member(module, "lm_head")
    return (*tokens, width) if tokens and len(tokens) == 2 and width and bare else None


def _of_a_library(program: Flow, record: Record, call: ast.Call, rows: Part, states: Shape) -> Part:
    """Return a library's record. Its first item has rows unless labels put a loss there."""
    fields: dict[str | int, Part] = dict.fromkeys(record.rows.split(), rows)
    fields |= dict.fromkeys(record.views.split(), replace(rows, view=True))
    fields |= {key: collected([rows, rows]) for key in record.pairs.split()}
    fields[record.states] = first = replace(rows, shape=states) if states else rows
    labelled = _labels(program, call)
    fields[record.mean] = replace(rows, shape=(), join=Join.MEAN, large=False, labels=labelled)
    if record.encoded and callee(call) == "encode":
        name, *inner = record.encoded.split()
        fields[name] = first = replace(rows, join=Join.FIELDS, fields=dict.fromkeys(inner, rows))
    tables = (program.live(keyword.value) for keyword in call.keywords if keyword.arg is None)
    labels = [t and any(program.member(t, name, item=True) for name in _LABELS) for t in tables]
    for given in filter(None, (argument(call, name) for name in _LABELS)):
        labels.append(
            program.is_sort(given, Sort.TENSOR) or callee(given) in ("to", "cuda") or None
        )
    if record.is_dict and None not in labels:
        fields |= {0: fields[record.mean], 1: rows} if any(labels) else {0: first}
    return replace(rows, join=Join.FIELDS, fields=fields)


def _labels(program: Flow, call: ast.Call) -> str:
    """Return code for a call's labels, if it has several for each row and so may ignore some."""
    given = argument(call, "labels")
    while callee(given) in ("to", "cuda"):
        given = receiver(given)
    tables = (keyword.value for keyword in call.keywords if keyword.arg is None)
    found = [(program.text(given), program.live(given))] if given else []
    found += [
        (f'{program.text(table)}["labels"]', program.member(program.live(table), "labels", True))
        for table in tables
    ]
    several = (code for code, v in found if v and len(v.shape) > 1 and "int" in v.dtype)
    return next(several, "")


def _results(program: Flow, returned: list[ast.expr], rows: Part) -> list[Part]:
    """Return what a user's model returns. Beside a cross-entropy, the rest are its logits."""
    made = [_made_by(program, result) for result in returned]
    joins = [_join(program, result, source) for result, source in zip(returned, made)]
    large = rows.large or any(callee(source) == "cross_entropy" for source in made)
    return [
        replace(rows, large=large, view=isinstance(source, ast.Subscript))
        if join is Join.ROWS
        else replace(rows, shape=(), join=join, large=False)
        for join, source in zip(joins, made)
    ]


def _made_by(program: Flow, result: ast.expr) -> ast.expr:
    """Return the one expression, other than None, that a returned name is given."""
    function = program.function(result)
    if not (function and isinstance(result, ast.Name)):
        return result
    binders = program.binders(function).get(result.id, [])
    values = (getattr(program.parent(binder), "value", result) for binder in binders)
    given = [value for value in values if not isinstance(value, ast.Constant)]
    return given[0] if len(given) == 1 else result


def _is_no_tensor_of_rows(program: Flow, node: ast.expr, depth: int = _DEEPEST) -> bool:
    """Whether an expression is one figure for all the rows, or an object such as a distribution."""
    inner: list[ast.expr] = []
    if isinstance(node, ast.BinOp | ast.UnaryOp):
        sides = (n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr))
        inner = [n for n in sides if program.constant(n) is None]
    elif isinstance(node, ast.Call) and not program.is_sort(node.func, Sort.MODULE):
        if function := program.called(node):
            inner = [_made_by(program, result) for result in results(function)]
        elif callee(node)[:1].isupper() and "Tensor" not in callee(node):
            return callee(node) != "Variable"
    if inner and depth:
        return all(_is_no_tensor_of_rows(program, one, depth - 1) for one in inner)
    return is_a_total(program, node)


def _join(program: Flow, result: ast.expr, source: ast.expr) -> Join:
    """A plain mean over the rows can be joined. Any other loss cannot be read from here."""
    if callee(source) in LOSSES.split() and len(arguments(source)) == 2:
        return Join.MEAN
    names = [name.id.lower() for name in within(result, ast.Name)]
    named = not isinstance(result, ast.Call) and any("loss" in name for name in names)
    reduced = _is_no_tensor_of_rows(program, source)
    total = named or reduced or callee(result).endswith(("loss", "entropy"))
    return Join.FIELDS if total else Join.ROWS
