"""Following a value back to the text that set it. Equal values alone never count as a link."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from gpumem_widget.fixes.cells.edits import Change
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.nodes import (
    Definition,
    Function,
    argument,
    callee,
    default_of,
    is_load,
    is_store,
    last_name,
    only_result,
    receiver,
    within,
)
from gpumem_widget.fixes.cells.source import path_of
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.notebook import Constant, Sort

_LONGEST_CHAIN = 30
_RECORDS = ("dict", "Namespace", "SimpleNamespace", "EasyDict", "edict", "ConfigDict")
_PREPARING = ("prepare", "setup_dataloaders")
"""Calls that hand their arguments back, wrapped for a device."""
_SHOWING = ("print", "format", "info", "log", "log_params", "display")


@dataclass(frozen=True)
class Place:
    """An expression, the calls that led into it, and the parts of it that are being followed."""

    node: ast.expr
    calls: tuple[ast.Call, ...] = ()
    keys: tuple[str | int | None, ...] = ()

    def at(self, node: ast.expr | None, *, opened: int = 0) -> "Place | None":
        return None if node is None else replace(self, node=node, keys=self.keys[opened:])


def origins(program: Flow, place: Place) -> Iterator[Place]:
    """Yield a place, and each earlier one that its value came through."""
    found: Place | None = place
    for _ in range(_LONGEST_CHAIN):
        if found is None:
            return
        yield found
        found = _before(program, found)


def making(
    program: Flow, node: ast.expr, calls: tuple[ast.Call, ...] = ()
) -> tuple[ast.Call, Place]:
    """Return the call into a library that made an object, and its place."""
    *_, last = origins(program, Place(node, calls))
    if last.keys or not isinstance(last.node, ast.Call):
        raise Unsure
    return last.node, last


def runs_at(program: Flow, place: Place) -> list[ast.stmt]:
    """Return the top-level statement that ran a place, unless only the failed call did."""
    top = program.top(place.calls[0] if place.calls else place.node)
    return [] if isinstance(top, Definition) else [top]


def _before(program: Flow, place: Place) -> Place | None:
    node = place.node
    match node:
        case ast.Name():
            return _bound(program, node, place)
        case ast.Attribute(owner) | ast.Subscript(owner):
            key = node.attr if isinstance(node, ast.Attribute) else program.constant(node.slice)
            inner = replace(
                place, node=owner, keys=(None if isinstance(key, float) else key, *place.keys)
            )
            return _stored(program, node, place) or inner
        case ast.Call():
            return _returned(program, node, place)
        case ast.DictComp(value=value) | ast.ListComp(elt=value) if place.keys:
            return place.at(value, opened=1)
        case ast.Tuple(parts) | ast.List(parts) if (
            place.keys and type(index := place.keys[0]) is int
        ):
            return place.at(parts[index] if -len(parts) <= index < len(parts) else None, opened=1)
        case ast.Dict(keys, values) if place.keys:
            named = (v for k, v in zip(keys, values) if k and program.constant(k) == place.keys[0])
            return place.at(next(named, None), opened=1)
    return None


def _bound(program: Flow, name: ast.Name, place: Place) -> Place | None:
    when = next((c for c in place.calls if program.function(c) is None), None)
    binder = program.binder(name, when)
    if binder is None or not program.is_certain(binder, name):
        return None
    if isinstance(binder, ast.arg):
        return _given(program, binder, place)
    place = place if program.function(binder) else replace(place, calls=())
    if isinstance(binder, ast.ClassDef):
        return place.at(_class_level(binder, place.keys[0]), opened=1) if place.keys else None
    return _assigned(program, binder, place)


def _assigned(program: Flow, target: ast.AST, place: Place) -> Place | None:
    parent = program.parent(target)
    if isinstance(parent, ast.Tuple) and not any(isinstance(p, ast.Starred) for p in parent.elts):
        index = [part is target for part in parent.elts].index(True)
        return _assigned(program, parent, replace(place, keys=(index, *place.keys)))
    return place.at(parent.value) if isinstance(parent, ast.Assign | ast.AnnAssign) else None


def sites(program: Flow, function: Function) -> list[ast.Call]:
    """Return every call of a function in the notebook, oldest first."""
    name = (
        getattr(program.parent(function), "name", "")
        if function.name == "__init__"
        else function.name
    )
    return [call for call in program.calls_of(name) if program.called(call) is function]


def caller(
    program: Flow, function: Function, place: Place
) -> tuple[ast.Call, tuple[ast.Call, ...]] | None:
    """Return the call that ran a function for some place, and the calls that led to that."""
    if place.calls and program.called(place.calls[-1]) is function:
        return place.calls[-1], place.calls[:-1]
    callers = [a.statement for a, b in pairwise(program.steps) if b.function is function]
    running = [c for c in within(callers[-1:], ast.Call) if program.called(c) is function]
    found = [call for call in running if _has_passed(program, call, function)]
    found = found or running or sites(program, function)
    return (found[-1], ()) if len(set(map(program.text, found))) == 1 else None


def _has_passed(program: Flow, call: ast.Call, function: Function) -> bool:
    """Whether a call's arguments, as far as they are known, are what the running function has."""
    now = [step.frame.locals for step in program.steps if step.function is function][-1]
    given = {name: program.live(node) for name, node in program.passed(call, function).items()}
    return all(value is None or now.get(name) == value.key for name, value in given.items())


def _given(program: Flow, parameter: ast.arg, place: Place) -> Place | None:
    function = next(node for node in program.ancestors(parameter) if isinstance(node, Function))
    own = isinstance(
        program.parent(function), ast.ClassDef
    ) and parameter.arg not in program.parameters(function)
    if own and parameter in function.args.args[:1]:
        return _made(program, function, place)
    if (found := caller(program, function, place)) is None:
        return None
    call, calls = found
    if given := program.passed(call, function).get(parameter.arg):
        return Place(given, calls, place.keys)
    hidden = any(k.arg is None for k in call.keywords) or any(
        isinstance(a, ast.Starred) for a in call.args
    )
    return (
        None
        if hidden
        else replace(place, calls=(*calls, call)).at(default_of(function, parameter.arg))
    )


def _made(program: Flow, method: Function, place: Place) -> Place | None:
    """Follow `self` to the one call that made an object of its class."""
    calls = program.calls_of(getattr(program.parent(method), "name", ""))
    return (
        Place(calls[-1], (), place.keys)
        if len({program.text(call) for call in calls}) == 1
        else None
    )


def _stored(program: Flow, node: ast.Attribute | ast.Subscript, place: Place) -> Place | None:
    """Return the latest assignment to this very attribute or key."""
    key, owner = last_name(node), program.live(node.value)
    targets = [n for n in program.current(key) if last_name(n) == key and is_store(n)]
    same = [
        t
        for t in targets
        if isinstance(t, ast.Attribute | ast.Subscript)
        and (
            program.live(t.value) is owner
            if owner and owner.sort is not Sort.CODE
            else path_of(t.value) == path_of(node.value)
        )
    ]
    if not key or not same:
        return None
    target = max(same, key=lambda t: (program.function(t) is None, program.order(t)))
    function = program.function(target)
    found = caller(program, function, replace(place, calls=())) if function else None
    return _assigned(program, target, replace(place, calls=(*found[1], found[0]) if found else ()))


def _class_level(definition: ast.ClassDef, key: object) -> ast.expr | None:
    assignments = (s for s in definition.body if isinstance(s, ast.Assign | ast.AnnAssign))
    return next(
        (
            s.value
            for s in assignments
            if any(n.id == key and is_store(n) for n in within(s, ast.Name))
        ),
        None,
    )


def _returned(program: Flow, call: ast.Call, place: Place) -> Place | None:
    function, key = program.called(call), place.keys[0] if place.keys else None
    if function is not None and function.name != "__init__":
        return replace(place, calls=(*place.calls, call)).at(only_result(function))
    if not isinstance(key, str):
        return _handed_back(call, place, key or 0)
    defined = program.binder(call.func) if isinstance(call.func, ast.Name) else None
    if isinstance(defined, ast.ClassDef) and function is None:
        fields = [last_name(s.target) for s in defined.body if isinstance(s, ast.AnnAssign)]
        given = argument(call, key, fields.index(key) if key in fields else None)
        return place.at(given or _class_level(defined, key), opened=1)
    if callee(call) in ("parse_args", "parse_known_args"):
        return place.at(_option(program, key), opened=1)
    return place.at(argument(call, key), opened=1) if callee(call) in _RECORDS else None


def _handed_back(call: ast.Call, place: Place, index: int) -> Place | None:
    """Return what a library's call gives back as it got it, but for its device or its mode."""
    if callee(call) in _PREPARING:
        return place.at(dict(enumerate(call.args)).get(index), opened=len(call.args) > 1)
    return place.at(receiver(call)) if callee(call) in ("to", "cuda", "eval", "train") else None


def _option(program: Flow, key: str) -> ast.expr | None:
    named = [
        c
        for c in program.calls_of("add_argument")
        if any(str(program.constant(a)).lstrip("-").replace("-", "_") == key for a in c.args)
    ]
    return argument(named[-1], "default") if named else None


def number_at(program: Flow, place: Place) -> int | None:
    """Return the integer at a place: the first that is known along its way back."""
    found = (program.integer(p.node) for p in origins(program, place) if not p.keys)
    return next((number for number in found if number is not None), None)


def uses(program: Flow, node: ast.expr) -> list[ast.expr]:
    """Return the other reads of the setting that a name, an attribute or a key reads."""
    word = last_name(node)
    named = (n for n in program.current(word) if isinstance(n, ast.expr) and last_name(n) == word)
    reads = (n for n in named if n is not node and is_load(n) and _same_setting(program, node, n))
    return [read for read in reads if not _only_shown(program, read)]


def _same_setting(program: Flow, one: ast.expr, other: ast.expr) -> bool:
    """Whether two reads that end in one word may be of one variable, or of one object's member."""
    if isinstance(one, ast.Name) and isinstance(other, ast.Name):
        return not program.is_passing(other) and program.owner(other) is program.owner(one)
    if isinstance(one, ast.Name) or isinstance(other, ast.Name):
        # In a class's body, one setting is worked out from another by its bare name.
        around = program.parent(program.statement(other))
        return isinstance(other, ast.Name) and isinstance(around, ast.ClassDef)
    first, second = (program.live(getattr(node, "value", None)) for node in (one, other))
    return first is None or second in (first, None)


def _only_shown(program: Flow, read: ast.expr) -> bool:
    around = program.ancestors(read)
    return any(isinstance(node, ast.JoinedStr) or callee(node) in _SHOWING for node in around)


def set_number(
    change: Change, place: Place, old: int, new: int, *, together: tuple[ast.AST, ...] = ()
) -> None:
    """Change a number as far back as nothing else uses it. Uses in `together` change with it."""
    if place.keys:
        return _set_entry(change, place, old, new, together)
    program, chain = change.program, list(origins(change.program, place))
    values = [index for index, found in enumerate(chain) if not found.keys]
    stop = 0
    for index in values[1:]:
        if not _may_pass(program, chain[stop], chain[index], old, together):
            break
        stop = index
    # A use that depends on the batch in the failing loop must not be left behind.
    for found in chain[stop:]:
        if (
            not found.keys
            and last_name(found.node)
            and any(program.contains(t, use) for use in uses(program, found.node) for t in together)
        ):
            raise Unsure
    _write(change, chain[stop], new)
    return _bring_up_to_date(change, chain[: stop + 1], new)


def _set_entry(
    change: Change, table: Place, old: int, new: int, together: tuple[ast.AST, ...]
) -> None:
    """Change a number in a dict that a call unpacks. A shared one is overridden for this call."""
    program, chain = change.program, list(origins(change.program, table))
    others = [use for p in chain if p.keys and last_name(p.node) for use in uses(program, p.node)]
    entry = next((found for found in chain if not found.keys), None)
    if entry and not others and number_at(program, entry) == old:
        set_number(change, entry, old, new, together=together)
        change.rebuilt += (top for found in chain if found.keys for top in runs_at(program, found))
    elif any(program.contains(code, use) for use in others for code in together):
        raise Unsure
    else:
        change.wrap(table.node, "{**", f', "{table.keys[0]}": {new}}}')


def _may_pass(
    program: Flow, here: Place, there: Place, old: int, together: tuple[ast.AST, ...]
) -> bool:
    node = here.node
    if not last_name(node) or number_at(program, there) != old:
        return False
    owner = program.live(getattr(node, "value", None))
    frozen = any(
        isinstance(d, ast.Call) for cls in program.classes(owner) for d in cls.decorator_list
    )
    if owner is not None and (owner.sort is Sort.TUPLE or frozen):
        return False
    function = program.owner(node) if isinstance(node, ast.Name) else None
    if (
        function
        and len(sites(program, function)) > 1
        and isinstance(program.binders(function)[last_name(node)][-1], ast.arg)
    ):
        return True  # an edit inside would reach the other callers
    return all(any(program.contains(t, use) for t in together) for use in uses(program, node))


def _write(change: Change, place: Place, new: int) -> None:
    """Write a number. A default that other calls share is overridden for this call alone."""
    program = change.program
    signature = program.parent(place.node)
    function = program.parent(signature) if isinstance(signature, ast.arguments) else None
    if isinstance(function, Function) and len(sites(program, function)) > 1:
        names = (parameter.arg for parameter in within(signature, ast.arg))
        name = next(n for n in names if default_of(function, n) is place.node)
        change.set_keyword(place.calls[-1], name, str(new))
    else:
        change.replace(place.node, str(new))


def _bring_up_to_date(change: Change, chain: list[Place], new: int) -> None:
    """Have the statements on the way run again, as far as an object that can just be told."""
    program = change.program
    for index, place in enumerate(chain):
        change.rebuilt += runs_at(program, place)
        if index + 1 < len(chain) and not place.keys and (setting := _setting(program, place.node)):
            change.first.append(f"{setting} = {new}")
            beyond = (program.top(found.node) for found in chain[index + 1 :])
            change.settled += [
                s
                for s in beyond
                if s not in change.rebuilt
                and not isinstance(getattr(s, "value", None), ast.Constant)
            ]
            return


def _setting(program: Flow, node: ast.expr) -> str | None:
    """Return code that names an attribute or a key from the top level, if its object lasts."""
    path, owner = path_of(node), program.live(getattr(node, "value", None))
    ways = program.paths.get(owner.key, []) if owner and path and path.links else []
    way = next((w for w in ways if not program.made_afresh(w.root)), None)
    return str(way / path.links[-1]) if way and path else None


def given_for(program: Flow, made: Place, name: str, position: int | None = None) -> Place | None:
    """Return what the call at a place passes for a parameter, also through a `**` of a dict."""
    call = made.node
    assert isinstance(call, ast.Call)
    if given := argument(call, name, position):
        return Place(given, made.calls)
    tables = (Place(k.value, made.calls, (name,)) for k in call.keywords if k.arg is None)
    return next((p for table in tables for p in origins(program, table) if not p.keys), None)


def setting_of(
    program: Flow, made: Place, name: str, position: int | None = None
) -> tuple[Place | None, Constant]:
    """Return where a call passes a parameter, by itself or in a `**`, and its value if known."""
    assert isinstance(made.node, ast.Call)
    for table in (k.value for k in made.node.keywords if k.arg is None):
        if entry := program.member(program.live(table), name, item=True):
            return Place(table, made.calls, (name,)), entry.constant
    if (given := given_for(program, made, name, position)) is None:
        return None, None
    return given, number_at(program, given) or program.constant(given.node)


def set_argument(
    change: Change, made: Place, name: str, new: int | str, old: int | None = None
) -> None:
    """Pass another value to the call at a place. With `old`, a number changes where it was set."""
    program, call = change.program, made.node
    assert isinstance(call, ast.Call)
    given = given_for(program, made, name)
    if given is None:
        change.set_keyword(call, name, str(new))
    elif isinstance(new, int) and old is not None and number_at(program, given) == old:
        set_number(change, given, old, new)
    else:
        change.replace(given.node, str(new))
        change.rebuilt += runs_at(program, given)
    change.rebuilt += runs_at(program, made)
