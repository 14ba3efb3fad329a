"""What the program was doing when it failed, and on what machine."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpumem_widget.model.holders import Holder, Kind, Word
from gpumem_widget.model.ledger import HostMemory, Ledger, ThreadState
from gpumem_widget.model.segments import Line
from gpumem_widget.model.units import shape

Fact = bool | int | float | str


class Phase(Word):
    """The part of the work that was running."""

    LOADING = "loading"
    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER_STEP = "optimizer step"
    EVALUATION = "evaluation"
    GENERATION = "generation"
    VAE_DECODING = "VAE decoding"


@dataclass(frozen=True)
class TensorInfo:
    """A tensor's description, without the tensor."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    item_size: int

    def __str__(self) -> str:
        return f"{self.name}: {shape(self.shape)} {self.dtype}"


@dataclass(frozen=True)
class Facts:
    """Settings read from the libraries on the stack, by dotted name. Any may be missing."""

    values: Mapping[str, Fact] = field(default_factory=dict)

    def number(self, key: str) -> int:
        """Return a whole number, or 0 if the fact is missing or is something else."""
        value = self.values.get(key)
        return value if type(value) is int else 0

    def text(self, key: str) -> str:
        """Return a text, or an empty one if the fact is missing or is something else."""
        value = self.values.get(key)
        return value if isinstance(value, str) else ""

    def on(self, key: str) -> bool:
        """Whether the fact is known to be true."""
        return self.values.get(key) is True

    def off(self, key: str) -> bool:
        """Whether the fact is known to be false."""
        return self.values.get(key) is False


@dataclass(frozen=True)
class Activity:
    """The failing stack, as plain data. `lines` are the user's own, outermost first."""

    phase: Phase | None = None
    lines: tuple[Line, ...] = ()
    library_line: Line | None = None
    module: str | None = None
    inputs: tuple[TensorInfo, ...] = ()
    """What the failing module was given."""
    batch: tuple[TensorInfo, ...] = ()
    """What the whole model was given."""
    operands: tuple[TensorInfo, ...] = ()
    """Tensors on the user's failing line, then those in the innermost frame."""
    thread: ThreadState = ThreadState()
    rebinds: tuple[str, ...] = ()
    """Names that the failing statements were about to assign."""
    fresh: tuple[str, ...] = ()
    """Names assigned earlier in the same cell or function."""
    cell_source: str = ""
    integers: Mapping[str, int] = field(default_factory=dict)
    facts: Facts = Facts()
    namesakes: tuple[str, ...] = ()
    """Variables that are in `rebinds` or `fresh` only because a local has their name."""

    def replaces(self, holder: Holder, name: str) -> bool:
        """Whether the failing code was about to assign that name of a holder's."""
        return name in self.rebinds and self._means(holder, name)

    def made(self, holder: Holder) -> bool:
        """Whether the same cell or function has just assigned a holder's variable."""
        return holder.root in self.fresh and self._means(holder, holder.root)

    def _means(self, holder: Holder, name: str) -> bool:
        return holder.kind is not Kind.VARIABLE or name not in self.namesakes


@dataclass(frozen=True)
class LibraryPool:
    """Device memory that another library in this process says it has."""

    library: str
    reserved: int | None
    in_use: int | None


@dataclass(frozen=True)
class Machine:
    """What decides whether a remedy is possible here."""

    other_cards: tuple[Ledger, ...] = ()
    host: HostMemory | None = None
    bf16: bool | None = None
    pools: tuple[LibraryPool, ...] = ()
    workspaces_in_use: str | None = None
    """Why cuBLAS workspaces cannot be cleared now, if they cannot."""
    notebook: bool = False
    windows: bool = False
    settings_call: str | None = None
    """The torch function that changes allocator settings in a live process."""
    late_visible_devices: str | None = None
    """CUDA_VISIBLE_DEVICES, if it was changed after CUDA had read it."""
