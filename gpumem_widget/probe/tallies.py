"""The totals and lengths that a cell starts with, so that a half-finished run can be undone.

This runs before every cell, so it looks at a bounded number of values and keeps none of them.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from types import FunctionType
from typing import Any, NamedTuple

from gpumem_widget.model.paths import MOST_TALLIED, attribute
from gpumem_widget.probe.objects import (
    attributes,
    class_dict,
    class_module,
    class_name,
    descends,
    is_a,
    items,
    peek,
)
from gpumem_widget.probe.sources import file_of

_MOST_VALUES = 3000
_MOST_LAYERS = 300
_HOLDERS = ("Sequential", "ModuleList", "ModuleDict", "DataParallel")
_DEPTH = 3
_CONSTANTS = {id(cls) for cls in (bool, int, float, type(None))}
_SIZED: tuple[Any, ...] = (list, dict, deque, set)

Key = tuple[Any, ...]
"""A variable's name, then a (key, whether it is an item) for each step from it."""


class Tally(NamedTuple):
    """A constant, or else an object's id, with its container class and length if it has them."""

    identity: int | None
    constant: Any = None
    container: type | None = None
    length: int | None = None


Changes = Mapping[Key, tuple[Tally | None, Tally]]


def tallies(variables: Mapping[str, object]) -> dict[Key, Tally]:
    """Return a tally of each variable, and of what objects, dicts and short lists keep."""
    found: dict[Key, Tally] = {}
    classes: dict[int, tuple[Any, bool, bool, bool]] = {}
    pending: list[tuple[Key, object]] = [((name,), value) for name, value in variables.items()]
    for key, value in pending:
        kind = id(type(value))
        if kind in _CONSTANTS:
            found[key] = Tally(None, value)
            continue
        if kind not in classes:
            classes[kind] = _class_of(value)
        container, is_model, is_optimizer, is_own = classes[kind]
        found[key] = Tally(id(value), None, container, container and container.__len__(value))
        if len(key) < _DEPTH and len(pending) < _MOST_VALUES:
            pending += (
                ((*key, link), member) for link, member in _members(value, is_own, is_model)
            )
            if is_model and len(key) == 1:
                pending += islice(_kept_by_layers(key, value), MOST_TALLIED)
            if is_optimizer:
                pending += _rates(key, value)
    return found


def _class_of(value: object) -> tuple[Any, bool, bool, bool]:
    """Return a value's container class, and whether it is a model, an optimizer or the user's."""
    container = next((cls for cls in _SIZED if is_a(value, cls)), None)
    is_model, is_optimizer = (descends(value, "torch", name) for name in ("Module", "Optimizer"))
    return container, is_model, is_optimizer, _is_own(type(value), is_model)


def _rates(key: Key, optimizer: object) -> Iterator[tuple[Key, object]]:
    """Yield an optimizer's learning rates, which a loop may lower by hand."""
    for link, group in _members(peek(optimizer, "param_groups")):
        yield (*key, ("param_groups", False), link, ("lr", True)), peek(group, "lr")


def _kept_by_layers(key: Key, model: object) -> Iterator[tuple[Key, object]]:
    """Yield the lists and dicts that the user's own layers keep inside a model."""
    pending, own = [(key, model)], dict[int, bool]()
    for path, layer in islice(pending, _MOST_LAYERS):
        if (is_own := own.get(id(type(layer)))) is None:
            is_own = own[id(type(layer))] = _is_own(type(layer), is_layer=True)
        inner = peek(layer, "_modules") if is_own or class_name(type(layer)) in _HOLDERS else None
        for name, child in items(inner) if inner is not None else ():
            if link := attribute(name):
                pending.append(((*path, (link.key, link.item)), child))
        if is_own and path is not key:
            members = _members(layer, is_own, is_model=True)
            yield from (((*path, link), v) for link, v in members if type(v) in (list, dict))


def _is_own(cls: type, is_layer: bool) -> bool:
    """Whether a class is from a cell, or is a layer from a file of the user's."""
    return class_module(cls) == "__main__" or (is_layer and bool(file_of(cls)))


def _members(
    value: Any, is_own: bool = False, is_model: bool = False
) -> Iterator[tuple[tuple[Any, bool], object]]:
    if is_a(value, dict):
        entries = list(islice(dict.items(value), MOST_TALLIED))
        yield from (((k, True), v) for k, v in entries if type(k) is str or type(k) is int)
    elif type(value) is list and len(value) <= MOST_TALLIED:
        yield from (((index, True), item) for index, item in enumerate(value[:]))
    elif is_own or class_name(type(value)).endswith("Namespace"):
        # A module's private attributes are torch's own tables.
        hidden = "_" if is_model else "__"
        for name, member in list(islice(attributes(value), MOST_TALLIED)):
            if name.isidentifier() and not name.startswith(hidden) and name != "training":
                yield (name, False), member
    elif type(value) is type and class_module(value) == "__main__":
        for name, member in list(islice(class_dict(value).items(), MOST_TALLIED)):
            if name.isidentifier() and name[0] != "_" and type(member) is not FunctionType:
                yield (name, False), member


class Tallies:
    """Follows a shell's cells. What a failed cell left half done stays so until it is changed."""

    def __init__(self) -> None:
        self._at_start: dict[Key, Tally] | None = None
        self._unfinished: dict[Key, tuple[Tally, Tally]] = {}

    def begin(self, variables: Mapping[str, object]) -> None:
        """Note how a cell starts."""
        now = self._at_start = tallies(variables)
        self._unfinished = {
            k: pair for k, pair in self._unfinished.items() if now.get(k) == pair[1]
        }

    def failed(self, variables: Mapping[str, object]) -> None:
        """Note what a cell that raised had changed."""
        self._unfinished |= {
            k: (a, b) for k, (a, b) in (self.changes(variables) or {}).items() if a
        }

    def changes(self, variables: Mapping[str, object]) -> Changes | None:
        """Return what has changed in the running cell, as it was and as it is."""
        before = self._at_start
        return (
            None
            if before is None
            else {
                key: (self._unfinished[key][0] if key in self._unfinished else before.get(key), now)
                for key, now in tallies(variables).items()
                if before.get(key) != now
                and (key in before or len(key) == 1 or _new_item(key, before))
            }
        )


def _new_item(key: Key, before: Mapping[Key, Tally]) -> bool:
    """Whether a key is new to a dict that was tallied whole."""
    table = before.get(key[:-1])
    if table is None or table.container is not dict or (table.length or 0) > MOST_TALLIED:
        return False
    return len(before) < _MOST_VALUES
