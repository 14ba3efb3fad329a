"""Loading a pickle that may hold only plain data. Opening a file never runs code."""

import gc
import io
import mmap
import pickle
import struct
from collections.abc import Callable
from typing import Any, BinaryIO, ClassVar, NoReturn

from gpumem_widget.model.errors import GpumemError
from gpumem_widget.model.units import GiB, MiB, one_line, size

LARGEST_PICKLE = 8 * GiB
DEEPEST_NESTING = 64
_CAREFUL_BELOW = 2 * MiB
_CONTAINERS = (list, tuple, dict, set, frozenset)
_DAMAGED = (pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError, AttributeError)


def _refuse(module: str, name: str) -> NoReturn:
    raise GpumemError(
        f"This pickle names {one_line(f'{module}.{name}', 80)}, and gpumem loads only plain data. "
        "A PyTorch memory snapshot names no class or function."
    )


def _too_deep() -> NoReturn:
    raise GpumemError(
        f"This pickle nests more than {DEEPEST_NESTING} deep, which no snapshot does."
    )


class _Fast(pickle.Unpickler):
    def find_class(self, module: str, name: str, /) -> NoReturn:
        _refuse(module, name)


class _Careful(pickle._Unpickler):
    """Python's own unpickler, which can be stopped before it hashes a monstrous key."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)

    def find_class(self, module: str, name: str) -> NoReturn:
        _refuse(module, name)


def _guard_keys(opcode: bytes, keys: slice) -> None:
    load = _Careful.dispatch[opcode[0]]

    def guarded(unpickler: Any) -> None:
        if any(isinstance(key, _CONTAINERS) for key in unpickler.stack[keys]):
            raise pickle.UnpicklingError("a key is not a name or a number")
        load(unpickler)

    _Careful.dispatch[opcode[0]] = guarded


_guard_keys(pickle.SETITEM, slice(-2, -1))
_guard_keys(pickle.SETITEMS, slice(0, None, 2))
_guard_keys(pickle.DICT, slice(0, None, 2))
_guard_keys(pickle.ADDITEMS, slice(None))
_guard_keys(pickle.FROZENSET, slice(None))
del _Careful.dispatch[pickle.BYTEARRAY8[0]]  # it allocates whatever length the file claims


def is_pickle(head: bytes) -> bool:
    """Whether a file starts as a pickle does."""
    binary = head[:1] == pickle.PROTO and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")
    return binary or head.startswith((b"(dp0\n", b"(lp0\n", b"}q\x00", b"]q\x00"))


def load_plain(file: BinaryIO, length: int) -> object:
    """Return the plain data in a pickle of `length` bytes."""
    if length > LARGEST_PICKLE:
        raise GpumemError(
            f"This pickle is {size(length)}, and the limit is {size(LARGEST_PICKLE)}. "
            "Record with a smaller max_entries."
        )
    collecting = gc.isenabled()
    gc.disable()  # millions of new containers would set it off again and again
    try:
        if length < _CAREFUL_BELOW:
            return _shallow(_Careful(io.BytesIO(file.read())).load())
        _check_tuple_runs(file)
        return _Fast(file).load()
    except (*_DAMAGED, OverflowError, MemoryError, struct.error) as error:
        cause = one_line(str(error), 80) or type(error).__name__
        raise GpumemError(
            f"This pickle is cut off or damaged ({cause}). Copy or write it again."
        ) from None
    finally:
        if collecting:
            gc.enable()


def _check_tuple_runs(file: BinaryIO) -> None:
    """Refuse the run of opcodes that nests tuples deeply enough to overflow the C stack."""
    runs = (pickle.TUPLE1 * DEEPEST_NESTING, (pickle.TUPLE1 + pickle.MEMOIZE) * DEEPEST_NESTING)
    if isinstance(file, io.BytesIO):
        found = any(run in file.getvalue() for run in runs)
    else:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            found = any(view.find(run) >= 0 for run in runs)
    if found:
        _too_deep()


def _shallow(data: object) -> object:
    level = [data]
    for _ in range(DEEPEST_NESTING):
        level = list(
            {id(v): v for v in gc.get_referents(*level) if isinstance(v, _CONTAINERS)}.values()
        )
        if not level:
            return data
    _too_deep()
