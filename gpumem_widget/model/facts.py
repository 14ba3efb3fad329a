"""Typed facts about the failing work. Those here are neutral: any library can supply them."""

from typing import TypeVar

from gpumem_widget.model.frozen import dataclass
from gpumem_widget.model.holders import Word
from gpumem_widget.model.paths import Path

T = TypeVar("T")


@dataclass(frozen=True)
class Facts:
    """Frozen dataclasses, looked up by their class. Any may be missing."""

    found: tuple[object, ...] = ()

    def all(self, cls: type[T]) -> list[T]:
        """Return every fact of a class."""
        return [fact for fact in self.found if isinstance(fact, cls)]

    def get(self, cls: type[T]) -> T | None:
        """Return the first fact of a class."""
        return next(iter(self.all(cls)), None)

    def has(self, cls: type) -> bool:
        """Whether there is a fact of a class."""
        return any(isinstance(fact, cls) for fact in self.found)


@dataclass(frozen=True)
class ModelFacts:
    """The running model. Sizes are of all its parameters, wherever they are."""

    name: Path | None = None
    training: bool | None = None
    data_parallel: bool = False
    building: bool = False
    building_in_float32: bool = False
    parameters: int = 0
    bytes: int = 0
    trainable_bytes: int = 0
    half_bytes: int = 0
    dtype: str = ""
    progress: float | None = None
    """How far through its layers the forward pass had come."""


@dataclass(frozen=True)
class OptimizerFacts:
    """The optimizer nearest to the failure. `bytes` are those of the parameters that it trains."""

    name: Path | None = None
    kind: str = ""
    bytes: int = 0
    batched: bool = False
    """Whether it failed inside an update of all parameters at once."""
    has_adafactor: bool = False
    copies: int = 0
    """How many times `bytes` its state takes."""
    has_stepped: bool | None = None
    half_made: bool = False
    """Whether it failed while making its state, which a second step would then trip over."""


@dataclass(frozen=True)
class Attention:
    """The model's attention. A fused kernel never stores its scores."""

    heads: int = 0
    fused: bool = False


@dataclass(frozen=True)
class Logits:
    """The model ends in a score for each word of its vocabulary."""

    vocabulary: int = 0


@dataclass(frozen=True)
class Building:
    """A model of this class is being built, and is the same model as any of these variables."""

    model_class: str = ""
    twin: Path | None = None


@dataclass(frozen=True)
class Gathered:
    """A library's local in which results pile up, and what they are."""

    local: str = ""
    what: str = ""


class Lever(Word):
    """A kind of change that lowers memory."""

    BATCH = "batch"
    CHECKPOINTING = "checkpointing"
    AUTOCAST = "autocast"
    HALF_WEIGHTS = "half-precision weights"
    OPTIMIZER = "optimizer"
    FREEZING = "freezing"
    QUANTISING = "quantising"


@dataclass(frozen=True)
class Handled:
    """A library has its own setting for a lever, so the general advice does not apply."""

    lever: Lever


@dataclass(frozen=True)
class Stateful:
    """A class whose objects keep count of a run. With no `reset` method, they are made again."""

    cls: str = ""
    reset: str = ""


@dataclass(frozen=True)
class Wraps:
    """A class that a model must not be wrapped in twice. The method `undo` gives the model back."""

    cls: str = ""
    undo: str = ""


@dataclass(frozen=True)
class Record:
    """Models with this class in them return a record, whose fields have a row for each input."""

    cls: str = ""
    rows: str = ""
    """The fields' names, with spaces between."""
    mean: str = ""
    """The field that is a mean over the rows."""
    is_dict: bool = True
    """Whether it is a dict of its fields, that also takes their numbers."""
    pairs: str = ""
    """The methods, each with its brackets, that give two such fields."""
    encoded: str = ""
    """The field in which `encode` gives a distribution, and then that one's fields and methods."""
    states: str = ""
    """The field that has a vector for each token."""
    widths: str = ""
    """The names under which a model's `config` may have that vector's length."""
    views: str = ""
    """The fields that some models cut from a larger tensor, without a copy."""


@dataclass(frozen=True)
class TimeFirst:
    """The first axis of the model's input is time, and its batch is the second."""


@dataclass(frozen=True)
class Unbatched:
    """The first axis of the model's input is not a batch, but what `what` says."""

    what: str = ""


@dataclass(frozen=True)
class StepNeed:
    """What the whole step has on the card at its peak, with the model. Unrehearsed, the least."""

    bytes: int = 0
    rehearsed: bool = False


@dataclass(frozen=True)
class Turns:
    """How far a library's own loop has come."""

    done: int = 0
    total: int = 0


@dataclass(frozen=True)
class TakesBatch:
    """A class whose objects take `batch_size` among the keywords of a call."""

    cls: str = ""


@dataclass(frozen=True)
class Generating:
    """A model is continuing some prompts, each of `length` tokens."""

    prompts: int = 0
    length: int = 0
    new_tokens: int = 0
    beams: int = 1
    sequences: int = 1


@dataclass(frozen=True)
class Retains:
    """The backward pass that failed was to keep its graph."""
