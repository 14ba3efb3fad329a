"""A glance at a running program, for naming a leak before its cell ends.

A full holder search would keep tensors alive while the program's own thread frees them. This
one holds containers, and a single item of one of them at a time.
"""

import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from gc import get_referents
from itertools import islice, takewhile
from typing import Any, NamedTuple

from gpumem_widget.model.paths import Path, attribute, item
from gpumem_widget.model.segments import Line
from gpumem_widget.probe.collector import collector_paused
from gpumem_widget.probe.objects import attributes, class_module, is_a, items, peek
from gpumem_widget.probe.scope import Scope
from gpumem_widget.probe.stack.following import MODULE_CALL
from gpumem_widget.probe.stack.frames import Entry, is_users, read_locals, thread_stacks
from gpumem_widget.probe.tensors import Tensors, reading

_FEW = 60
_SAMPLED = 8
"""Of a container's newest items, since the very newest may be a small batch's."""
_DEPTH = 3
_SECONDS = 0.03
_CACHED_FUNCTION = type(lru_cache(len))


class Pile(NamedTuple):
    """A container of tensors, or one tensor. Its `bytes` are estimated from its newest items."""

    length: int
    bytes: int
    keeps_graph: bool
    limit: int | None = None
    """The most items that it will keep."""
    is_tensor: bool = False


def _outer_entries(thread: int) -> list[Entry]:
    """Return the user's frames of a thread, outermost first, as far as a model's call."""
    entries = thread_stacks().get(thread, [])
    outside = takewhile(lambda entry: entry[0].f_code.co_name != MODULE_CALL, entries)
    return [entry for entry in outside if is_users(entry[0])]


def running_lines(thread: int, scope: Scope) -> list[Line]:
    """Return the user's lines that a thread is in, outermost first."""
    places = [(frame.f_code, number) for frame, number in _outer_entries(thread)]
    return [Line(c.co_filename, n, c.co_name, cell=scope.cell_of(c.co_filename)) for c, n in places]


def piles(scope: Scope, thread: int, device: int | None) -> dict[Path, Pile]:
    """Return the piles that the variables and a thread's functions lead to, as time allows."""
    found: dict[Path, Pile] = {}
    seen, deadline = set(map(id, scope.opaque)), time.thread_time() + _SECONDS
    with collector_paused(), reading(device) as tensors:
        if tensors is None:
            return found
        pending: deque[tuple[Path, Any]] = deque()

        def meet(path: Path, value: object) -> None:
            # The program changes its containers meanwhile.
            with suppress(RuntimeError, IndexError, StopIteration):
                if id(value) not in seen and (pile := _pile(value, tensors)):
                    found[path] = pile
            if id(value) not in seen and len(path.links) < _DEPTH and not tensors.is_tensor(value):
                pending.append((path, value))
            seen.add(id(value))

        for table in _tables(scope, thread):
            for name in list(table):
                meet(Path(name), table.pop(name))
        while pending and time.thread_time() < deadline:
            path, value = pending.popleft()
            for link, child in _members(value):
                if link is not None:
                    meet(path / link, child)
    return found


def _tables(scope: Scope, thread: int) -> Iterator[dict[str, Any]]:
    yield scope.variables
    yield from [read_locals(frame) for frame, _ in _outer_entries(thread)]


def _members(value: Any) -> Iterator[tuple[Any, object]]:
    if is_a(value, dict):
        few = dict.__len__(value) <= _FEW
        yield from ((item(key), child) for key, child in (items(value) if few else ()))
    elif class_module(type(value)) != "builtins" and type(value) is not type(sys):
        own = [*attributes(value), *items(peek(value, "_modules"))]
        yield from ((attribute(key), child) for key, child in own[: 2 * _FEW] if key[:1] != "_")


def _pile(value: Any, tensors: Tensors) -> Pile | None:
    latest: Iterable[Any]
    if is_tensor := tensors.is_tensor(value):
        length, latest, limit = 1, [value], None
    elif is_a(value, dict):
        length, latest, limit = dict.__len__(value), reversed(dict.values(value)), None
    elif type(value) is list or type(value) is deque:
        length, latest, limit = len(value), reversed(value), getattr(value, "maxlen", None)
    elif type(value) is _CACHED_FUNCTION:
        *_, limit, length = value.cache_info()
        # The collector's view of it is the only one, and lists its results or a dict of them.
        kept = [v for r in get_referents(value) for v in (_newest(r) if type(r) is dict else [r])]
        latest = [v for v in kept if type(v) is tuple or tensors.is_tensor(v)][-1:]
    else:
        return None
    sizes, graph = list[int](), False
    with suppress(RuntimeError):  # the program has added an item meanwhile
        for entry in islice(latest, _SAMPLED):
            parts = list(islice(_tensors_in(entry, tensors, 2), 20 * _FEW))
            sizes.append(sum(n for part in parts for _, n in tensors.storages(part)))
            graph = graph or any(_has_a_graph(part, tensors) for part in parts)
            if not sizes[0] or len(parts) > _FEW:
                break
    size = length * sum(sizes) // max(1, len(sizes))
    return Pile(length, size, graph, limit, is_tensor) if size else None


def _has_a_graph(tensor: object, tensors: Tensors) -> bool:
    return tensors.flag(tensor, "requires_grad") and not tensors.flag(tensor, "is_leaf")


def _newest(table: dict[Any, Any]) -> list[Any]:
    return list(islice(reversed(table.values()), 1))


def _tensors_in(entry: Any, tensors: Tensors, depth: int) -> Iterator[object]:
    if tensors.is_tensor(entry):
        yield entry
    elif depth:
        sequence = is_a(entry, tuple) or type(entry) is list
        parts = (
            get_referents(entry) if sequence else [v for _, v in items(entry) or attributes(entry)]
        )
        parts += [v for _, v in items(peek(entry, "_modules"))]
        for part in parts[: 10 * _FEW]:
            yield from _tensors_in(part, tensors, depth - 1)


def grown(earlier: Mapping[Path, Pile], later: Mapping[Path, Pile], least: int) -> list[Path]:
    """Return the piles that may have taken that many bytes, with the likeliest first.

    A graph cannot be read while it is in use, so a pile that keeps graphs may be of any size.
    """
    ranks = {}
    for path, pile in later.items():
        if (before := earlier.get(path)) is None:
            continue
        larger = pile.bytes > before.bytes if pile.is_tensor else pile.length > before.length
        if (larger and pile.bytes >= least) or (pile.keeps_graph and (larger or pile.is_tensor)):
            ranks[path] = not pile.is_tensor, larger and pile.bytes >= least, pile.bytes
    return sorted(ranks, key=ranks.__getitem__, reverse=True)
