"""What is known of an expression when the work around it is cut into pieces of rows."""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import zip_longest
from math import prod

from gpumem_widget.model.errors import Unsure

Shape = tuple[int | None, ...] | None
"""None if even the number of axes is unknown."""
Cuts = frozenset[ast.expr]
_ITEM_SIZE = 4


class Join(Enum):
    """How the pieces' values make up the whole."""

    ROWS = auto()
    MEAN = auto()
    SUM = auto()
    MIN = auto()
    MAX = auto()
    FOUND = auto()
    """It lists what was found in the rows, so that its length is not theirs."""
    PLACES = auto()
    """The same, and it starts with numbers of rows, which each piece counts from 0."""
    FIELDS = auto()
    """It is a tuple or a record, whose fields join each in their own way."""


@dataclass(frozen=True)
class Part:
    """An expression. With its `cuts` sliced it gives one piece; with None it cannot."""

    shape: Shape = ()
    whole: bool = True
    """Whether it can also give its whole value, which what is bound inside the pieces cannot."""
    cuts: Cuts | None = None
    join: Join = Join.ROWS
    fields: Mapping[str | int, "Part"] = field(default_factory=dict)
    large: bool = False
    """Whether it is known to be large, though not how large."""
    narrowed: bool = False
    """Whether it has lost an axis of an unknown shape, so that the rows' may be its last."""
    view: bool = False
    """Whether it may show only a part of a larger tensor, which it then keeps on the card."""
    labels: str = ""
    """For a mean over the labels that are not -100, code for those labels."""

    @property
    def elements(self) -> int | None:
        known = [length for length in self.shape or () if length is not None]
        return prod(known) if self.shape is not None and len(known) == len(self.shape) else None

    @property
    def bytes(self) -> int:
        """Its size in float32, or 0 if that is unknown."""
        return _ITEM_SIZE * (self.elements or 0)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def has_rows(self) -> bool:
        return self.cuts is not None and self.join is Join.ROWS

    def uncut(self, shape: Shape) -> "Part":
        """Return the result of an operation that needs all the rows."""
        return made(shape, [], [self])

    def axis(self, axis: int) -> int:
        """Return an axis counted from the front. An unknown shape's last is not its first."""
        if axis < 0 and self.shape is None and self.narrowed:
            raise Unsure
        return axis if axis >= 0 else axis + len(self.shape) if self.shape is not None else 1


UNKNOWN = Part(None)


def made(
    shape: Shape, cut: Iterable[Part], kept: Iterable[Part] = (), join: Join = Join.ROWS
) -> Part:
    """Return a result, for whose piece some operands are cut and the others are kept whole."""
    cut, kept = list(cut), list(kept)
    whole = all(part.whole for part in (*cut, *kept))
    possible = cut and all(part.has_rows for part in cut) and all(part.whole for part in kept)
    if not (whole or possible):
        raise Unsure
    cuts = frozenset(node for part in cut for node in part.cuts or ()) if possible else None
    large, narrowed = any(p.large for p in cut), bool(cut) and all(p.narrowed for p in cut)
    return Part(shape, whole, cuts, join if possible else Join.ROWS, {}, large, narrowed)


def broadcast(parts: list[Part], rows: int) -> Part:
    """Return the result of an operation on matching elements."""
    shapes = [part.shape for part in parts if part.shape is not None]
    columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    known = tuple(
        next((n for n in column if n not in (1, None)), None if None in column else 1)
        for column in columns
    )[::-1]
    shape = known if len(shapes) == len(parts) else None
    if not any(part.cuts is not None for part in parts) or (
        shape is not None and shape[:1] not in ((rows,), (None,))
    ):
        return made(shape, [], parts)

    def along(part: Part) -> bool:
        if part.shape is None:
            return True
        reaches = shape is None or len(part.shape) == len(shape)
        return reaches and part.shape[:1] in ((rows,), (None,))

    return made(shape, filter(along, parts), (part for part in parts if not along(part)))


def either(one: Part, other: Part) -> Part:
    """Return a value that is one of two, by a condition that is the same for every piece."""
    if (one.cuts is None, one.join, one.fields) != (other.cuts is None, other.join, other.fields):
        raise Unsure
    return replace(
        one,
        shape=one.shape if one.shape == other.shape else None,
        whole=one.whole and other.whole,
        cuts=None if one.cuts is None else one.cuts | (other.cuts or frozenset()),
        large=one.large or other.large or (one.shape != other.shape and one.cuts is not None),
        view=one.view or other.view,
        narrowed=one.narrowed or other.narrowed or 1 in (one.rank, other.rank),
    )


def with_cuts(part: Part, cuts: frozenset[ast.expr], whole: bool) -> Part:
    fields = {
        key: with_cuts(item, cuts, whole) if item.cuts is not None else item
        for key, item in part.fields.items()
    }
    return replace(part, cuts=cuts, whole=whole, fields=fields)


def collected(parts: list[Part]) -> Part:
    """Return a tuple of parts."""
    if all(part.cuts is None for part in parts):
        return Part(
            () if all(part.shape == () for part in parts) else None, fields=dict(enumerate(parts))
        )
    cuts = frozenset(node for part in parts for node in part.cuts or ())
    return Part(None, all(part.whole for part in parts), cuts, Join.FIELDS, dict(enumerate(parts)))


def field_of(owner: Part, key: str | int) -> Part:
    if key in owner.fields:
        return owner.fields[key]
    return owner.uncut(None)


def of_joined(owner: Part, method: str) -> Part:
    """Return what a method gives on a total or a record."""
    is_total = owner.join in (Join.MEAN, Join.SUM)
    if method in ("to", "cuda", "cpu", "float", "double", "detach"):
        return owner
    if method == "item" and is_total:
        # A mean over labels is weighed as a tensor, so its pieces must end before this.
        return owner.uncut(None) if owner.labels else owner
    return owner.fields.get(f"{method}()") or owner.uncut(None)
