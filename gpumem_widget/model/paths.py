"""The way from a name to a value: `results["logits"]`, `model.layers[2]`."""

import json
from keyword import iskeyword
from typing import NamedTuple

from gpumem_widget.model.frozen import dataclass

MOST_TALLIED = 64
"""The most members of one value whose state is noted as a cell starts."""
_LONGEST_KEY = 200
"""A longer key would drown the name that it is part of."""


class Link(NamedTuple):
    """One attribute, or with `item` one key or index."""

    key: str | int
    item: bool = False

    def __str__(self) -> str:
        key = self.key
        if not self.item:
            return f".{key}"
        # JSON spells the rarest characters as surrogate pairs, which Python reads differently.
        if isinstance(key, str) and all(ord(character) < 0x10000 for character in key):
            return f"[{json.dumps(key, ensure_ascii=not key.isprintable())}]"
        return f"[{key!r}]"


@dataclass(frozen=True)
class Path:
    """A name, and the links that lead on from it. As text, it is what the user would type."""

    root: str
    links: tuple[Link, ...] = ()

    def __str__(self) -> str:
        return self.root + "".join(map(str, self.links))

    def __truediv__(self, link: Link) -> "Path":
        return Path(self.root, (*self.links, link))

    @property
    def typeable(self) -> bool:
        """Whether its text is safe to put in code."""
        return self.root.isidentifier() and not iskeyword(self.root)

    def within(self, other: "Path") -> bool:
        """Whether this is the other path, or leads on from it."""
        return self.root == other.root and self.links[: len(other.links)] == other.links


def item(key: object, /) -> Link | None:
    """Return the link for a key, if it has a safe spelling."""
    if type(key) is str and len(key) <= _LONGEST_KEY:
        return Link(key, True)
    if type(key) is bool or (type(key) is int and key.bit_length() <= 64):
        return Link(key, True)
    return None


def attribute(name: object, /) -> Link | None:
    """Return the link for an attribute, or for a numbered submodule."""
    if type(name) is not str or iskeyword(name):
        return None
    if name.isidentifier():
        return Link(name)
    return Link(int(name), True) if name.isascii() and name.isdecimal() else None
