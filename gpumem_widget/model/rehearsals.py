"""A step run on tensors that have shapes and no memory, and the plan that comes of it."""

from collections.abc import Mapping

from gpumem_widget.model.cards import Target
from gpumem_widget.model.errors import GpumemError
from gpumem_widget.model.frozen import dataclass
from gpumem_widget.model.holders import Role

AS_GIVEN = "as given"
"""For `Setup.optimizer`: the one that came with the model or its Trainer."""
SAME, CLOSE, DIFFERENT = EFFECTS = ("same", "close", "different")
"""What a lever does to the result: nothing, rounding or batch statistics, or more."""
FORWARD, BACKWARD, UPDATE, PREFILL, DECODE = "forward", "backward", "update", "prefill", "decode"


class CannotRehearse(GpumemError):
    """The step has no rehearsal. The message is one line, with the cause and what to use."""


class OutOfTime(CannotRehearse):
    """The time limit passed before the answer came."""


@dataclass(frozen=True)
class Shaped:
    """Stands for an input tensor. `dtype` is torch's name for it, such as `int64`."""

    shape: tuple[int, ...]
    dtype: str = "float32"


@dataclass(frozen=True)
class Setup:
    """How a step is run. The levers are changes to this."""

    train: bool = True
    optimizer: str | None = AS_GIVEN
    """A name such as `adafactor`. With None, a step ends after backward."""
    precision: str | None = None
    checkpointing: bool = False
    batch: int | None = None
    """None keeps the inputs as they are."""
    accumulate: bool = False
    """Whether gradients of an earlier batch are on the card while this one runs."""
    fused_optimizer: bool = False
    weights: str | None = None
    """`bf16` or `fp16`, to cast the weights. In training, of a mostly frozen model, the frozen."""
    fused_attention: bool = False
    drop_attention_weights: bool = False
    """Whether each `MultiheadAttention` is called with `need_weights=False`."""
    keep_graph: bool = False
    """Whether a forward pass that does not train still saves for backward, as without no_grad."""


@dataclass(frozen=True)
class Traits:
    """What a rehearsal saw of the step, which decides the levers that it has."""

    model: str
    batch: int | None
    """None where the inputs have no common first axis."""
    optimizer: str | None = None
    optimizer_state: float = 0
    """Bytes for each trained parameter."""
    optimizer_can_fuse: bool = False
    autocast: bool = False
    checkpointing: bool = False
    checkpoints_by: str | None = None
    """The model's method that turns checkpointing on, where it has one."""
    full_weights: bool = False
    """Whether most of the weights are in float32."""
    mostly_frozen: bool = False
    quantised: bool = False
    batch_statistics: bool = False
    attention_can_fuse: bool = False
    attention_gives_weights: bool = False
    """Whether a `MultiheadAttention` was asked for its weights, which no fused kernel gives."""
    compares_samples: bool = False
    """Whether it made a matrix of batch by batch. At one batch size alone, that may be chance."""


@dataclass(frozen=True)
class Instant:
    """What is allocated, by role, at one point of a step. `at` counts allocations."""

    at: int
    phase: str
    roles: Mapping[Role, int]


@dataclass(frozen=True)
class Rehearsed:
    """One rehearsal. Roles and modules divide the peak; each phase has a peak of its own."""

    setup: Setup
    traits: Traits
    peak: int
    room: int
    """What must be open to the allocator: the peak and its slack, without the context."""
    needed: int
    """`room`, and the CUDA context."""
    phases: Mapping[str, int]
    roles: Mapping[Role, int]
    modules: Mapping[str, int]
    curve: tuple[Instant, ...] = ()
    kv_cache: int | None = None
    notes: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    """Those of the notes that are about this variant, and not about the step as it was given."""
    least_room: int | None = None
    """`room` on a card so small that cuDNN must do without its workspaces. It may be less."""
    output: tuple[int, ...] | None = None
    """The shape of the model's result, if that is one tensor."""


@dataclass(frozen=True)
class Lever:
    """A change to the step, rehearsed. `effect` is `same`, `close` or `different`."""

    id: str
    text: str
    how: str
    """The code or the setting that does it."""
    effect: str
    peak: int
    needed: int
    fits: bool | None
    parts: tuple[str, ...] = ()
    """For a set of levers, their ids."""
    batch: int | None = None
    """Where the lever changes the batch, its new size."""


@dataclass(frozen=True)
class Plan:
    """Whether a step fits a card, and what would change that. With no card, `fits` is None."""

    step: Rehearsed
    card: Target | None
    fits: bool | None
    generates: bool = False
    largest_batch: int | None = None
    """0 where not even one sample fits."""
    levers: tuple[Lever, ...] = ()
    least_needed: int | None = None
    """What all the levers together need, where that was rehearsed and was too much."""
    notes: tuple[str, ...] = ()

    @property
    def advised(self) -> Lever | None:
        """The cheapest lever, or set of them, that makes a step fit which did not."""
        enough = [lever for lever in self.levers if lever.fits and not self.fits]
        return min(enough, key=lambda lever: EFFECTS.index(lever.effect), default=None)

    @property
    def peak(self) -> int:
        """What is allocated at the fullest instant, with the weights and inputs."""
        return self.step.peak

    @property
    def needed(self) -> int:
        """The peak, with the allocator's slack and the CUDA context."""
        return self.step.needed

    @property
    def phases(self) -> Mapping[str, int]:
        """The peak of each phase."""
        return self.step.phases

    @property
    def roles(self) -> Mapping[Role, int]:
        """The peak, by what its bytes are for."""
        return self.step.roles

    @property
    def modules(self) -> Mapping[str, int]:
        """The peak, by the module that its bytes belong to."""
        return self.step.modules

    @property
    def kv_cache(self) -> int | None:
        """For `generate`, the KV cache at full length, with every beam."""
        return self.step.kv_cache
