"""Stacks and their locals: what phase they are in, and which names they keep alive."""

import linecache
import sys
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import FrameType, FunctionType, TracebackType
from typing import Any

from gpumem_widget.analysis.source import Names, names_at
from gpumem_widget.model.activity import Phase
from gpumem_widget.model.holders import Kind
from gpumem_widget.model.segments import Line, is_user_file
from gpumem_widget.probe.objects import class_name, descends, is_a, mro
from gpumem_widget.probe.roots import Root
from gpumem_widget.probe.scope import Scope

_CO_OPTIMIZED = 1
_LONGEST_SOURCE = 3000
_LONGEST_MESSAGE = 20_000
_PLUMBING = frozenset(
    [
        "IPython",
        "ipykernel",
        "ipykernel_launcher",
        "ipywidgets",
        "comm",
        "jupyter_client",
        "traitlets",
        "tornado",
        "zmq",
        "asyncio",
        "runpy",
        "debugpy",
        "gpumem",
        "gpumem_widget",
        "_pytest",
        "pluggy",
    ]
)
_LIBRARIES = {
    "torch",
    "transformers",
    "accelerate",
    "peft",
    "diffusers",
    "lightning",
    "pytorch_lightning",
    "vllm",
}
"""Libraries even when they are run from a checkout."""
_LOADERS = (
    "from_pretrained",
    "load_state_dict",
    "prepare_model_for_kbit_training",
    "merge_and_unload",
)
_EVALUATORS = ("evaluation_loop", "prediction_loop", "_evaluation_step", "_predict_step")
_HARMLESS_THREADS = {
    "tqdm",
    "sentry_sdk",
    "wandb",
    "tensorboard",
    "google",
    "pydevd",
    "_pydevd_bundle",
}
_EXCEPTION: Any = vars(BaseException)

Entry = tuple[FrameType, int]


def module_of(frame: FrameType) -> str:
    """Return the name of the module whose code the frame runs."""
    name = dict.get(frame.f_globals, "__name__")
    return name if type(name) is str else ""


def is_plumbing(frame: FrameType) -> bool:
    """Whether the frame belongs to the kernel, the shell or gpumem."""
    return module_of(frame).partition(".")[0] in _PLUMBING


def is_users(frame: FrameType) -> bool:
    """Whether the frame runs the user's own code."""
    known = module_of(frame).partition(".")[0] in _LIBRARIES
    return is_user_file(frame.f_code.co_filename) and not known and not is_plumbing(frame)


def read_locals(frame: FrameType) -> dict[str, Any]:
    """Return a function's locals, and leave no copy of them on its frame."""
    code = frame.f_code
    if not code.co_flags & _CO_OPTIMIZED:
        return {}
    view = frame.f_locals
    found = dict(view)
    # Before Python 3.13 the frame keeps `view`, which would outlast the user's `del x`. Leave it
    # if a debugger may write it back, or if the function holds it too, from `locals()`.
    if type(view) is dict and frame.f_trace is None and sys.getrefcount(view) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            view.pop(name, None)
    return found


def traceback_entries(traceback: TracebackType | None) -> list[Entry]:
    """Return a traceback's frames and lines, outermost first."""
    entries = []
    while traceback is not None:
        entries.append((traceback.tb_frame, traceback.tb_lineno or 0))
        traceback = traceback.tb_next
    return entries


def thread_stacks() -> dict[int, list[Entry]]:
    """Return every thread's running frames, outermost first, less whatever is gpumem's."""
    stacks = {}
    tops = sys._current_frames()
    for thread in threading.enumerate():
        if thread.name.startswith("gpumem") and thread is not threading.current_thread():
            tops.pop(thread.ident or 0, None)
    while tops:
        ident, top = tops.popitem()
        entries = []
        frame: FrameType | None = top
        while frame is not None:
            # A list that held its own maker's frame would be a cycle, and keep every frame in it.
            if not module_of(frame).startswith("gpumem_widget"):
                entries.append((frame, frame.f_lineno or 0))
            frame = frame.f_back
        stacks[ident] = entries[::-1]
        del top
    return stacks


def thread_name(ident: int) -> str:
    """Return a thread's name."""
    return next((t.name for t in threading.enumerate() if t.ident == ident), str(ident))


def busy(stacks: dict[int, list[Entry]]) -> list[int]:
    """Return the threads that run the program's code, and do not idle or serve the kernel."""
    found = []
    for ident, entries in stacks.items():
        stack = [frame for frame, _ in entries]
        packages = {module_of(frame).partition(".")[0] for frame in stack}
        installed = any("-packages" in frame.f_code.co_filename for frame in stack)
        harmless = any(map(is_plumbing, stack)) or packages & _HARMLESS_THREADS
        if "torch" in packages or any(map(is_users, stack)) or (installed and not harmless):
            found.append(ident)
    return found


def error_text(error: BaseException) -> str:
    """Return the exception's message, even if its own code for that is broken."""
    try:
        return str(error)[:_LONGEST_MESSAGE]
    except Exception:
        return ""


def linked(error: BaseException, link: str) -> Any:
    """Return an exception's `__cause__`, `__context__` or `__traceback__`."""
    return _EXCEPTION[link].__get__(error)


def error_chain(errors: Sequence[object]) -> list[BaseException]:
    """Return the exceptions among `errors`, with all that they were raised from."""
    found: dict[int, BaseException] = {}
    pending: list[Any] = list(errors)
    while pending:
        error = pending.pop()
        if is_a(error, BaseException) and id(error) not in found:
            found[id(error)] = error
            pending += [linked(error, "__cause__"), linked(error, "__context__")]
            pending += group_members(error)
    return list(found.values())


def group_members(error: BaseException) -> tuple[BaseException, ...]:
    """Return the members of an exception group, and nothing for any other exception."""
    for base in mro(type(error)):
        if class_name(base) == "BaseExceptionGroup" and "exceptions" in vars(base):
            return tuple(vars(base)["exceptions"].__get__(error))
    return ()


def error_tracebacks(errors: Sequence[object]) -> list[TracebackType]:
    """Return every traceback that the exceptions and tracebacks keep."""
    found = [*errors, *(linked(error, "__traceback__") for error in error_chain(errors))]
    return [item for item in found if type(item) is TracebackType]


def in_backward(entries: Sequence[Entry]) -> bool:
    """Whether a thread is inside autograd's engine."""
    return any(_marker(frame) is Phase.BACKWARD for frame, _ in entries)


def _marker(frame: FrameType) -> Phase | None:
    """Return the phase that a frame begins, judging by its name alone."""
    module, name = module_of(frame), frame.f_code.co_name
    if module.startswith("torch."):
        if module == "torch.nn.modules.module" and name in ("_call_impl", "_wrapped_call_impl"):
            return Phase.FORWARD
        if module in ("torch._tensor", "torch.autograd") and name in ("backward", "grad"):
            return Phase.BACKWARD
        if module.startswith("torch.optim.") and name not in ("__init__", "load_state_dict"):
            return Phase.OPTIMIZER_STEP
        building = module.startswith("torch.nn.") and name in ("__init__", "_apply", "__deepcopy__")
        if building or name in _LOADERS or (module, name) == ("torch.serialization", "load"):
            return Phase.LOADING
        return None
    if name in _LOADERS or module.startswith("safetensors"):
        return Phase.LOADING
    if name == "generate" and module.startswith("transformers."):
        return Phase.GENERATION
    if name in _EVALUATORS and not is_users(frame):
        return Phase.EVALUATION
    if name in ("decode", "_decode") and module.startswith("diffusers.models."):
        return Phase.VAE_DECODING
    if name == "__call__" and module.startswith("diffusers.pipelines."):
        return Phase.GENERATION
    return None


class CallStack:
    """The frames of one failing call. It holds their locals, so drop it soon."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = [entry for entry in entries if not is_plumbing(entry[0])]
        self.locals: list[dict[str, Any]] = [read_locals(frame) for frame, _ in self.entries]
        self.phase: Phase | None = None
        self.step_start: int | None = None
        """The first frame of the model call, backward pass or optimizer step that failed."""
        for index, (frame, _) in enumerate(self.entries):
            self._enter(_marker(frame) or self._marker_by_self(index), index)

    def _marker_by_self(self, index: int) -> Phase | None:
        name, owner = self.entries[index][0].f_code.co_name, self.locals[index].get("self")
        if name == "step" and descends(owner, "torch", "Optimizer"):
            return Phase.OPTIMIZER_STEP
        if name in ("__init__", "forward") and descends(owner, "torch", "Module"):
            return Phase.LOADING if name == "__init__" else Phase.FORWARD
        return None

    def _enter(self, marker: Phase | None, index: int) -> None:
        if marker is None or marker is self.phase:
            return
        if marker is Phase.FORWARD and self.phase not in (None, Phase.OPTIMIZER_STEP):
            # A module called inside a wider phase, or recomputed by backward, is part of that.
            self.step_start = index if self.step_start is None else self.step_start
            return
        inside_step = self.step_start is not None and self.phase is not Phase.OPTIMIZER_STEP
        self.phase = marker
        if not inside_step:
            self.step_start = None if marker is Phase.EVALUATION else index

    @cached_property
    def names(self) -> dict[int, Names]:
        """How each of the user's frames uses names at its line, by the frame's position."""
        users = [i for i, (frame, _) in enumerate(self.entries) if is_users(frame)]
        found = {}
        for index in {*users[:6], *users[-3:]}:
            frame, line = self.entries[index]
            lines = linecache.getlines(frame.f_code.co_filename)
            if len(lines) <= _LONGEST_SOURCE:
                found[index] = names_at("".join(lines), line)
        return dict(sorted(found.items()))

    def mentioned(self, variables: dict[str, Any]) -> set[str]:
        """Return the names that the running code uses, itself or through the user's functions."""
        found = {name for names in self.names.values() for name in names.mentioned}
        pending = list(found)
        while pending:
            function = variables.get(pending.pop())
            if type(function) is FunctionType and is_user_file(function.__code__.co_filename):
                pending += set(function.__code__.co_names) - found
                found.update(function.__code__.co_names)
        return found

    def line(self, index: int, scope: Scope) -> Line:
        """Return the line that a frame is at."""
        frame, number = self.entries[index]
        path = frame.f_code.co_filename
        source = linecache.getline(path, number).strip()
        return Line(path, number, frame.f_code.co_name, source, scope.cell_of(path))

    def objects(self, name: str = "self") -> Iterator[Any]:
        """Yield each frame's local of that name, outermost first."""
        return (found[name] for found in self.locals if name in found)

    def find(self, package: str, *functions: str) -> dict[str, Any] | None:
        """Return the locals of the innermost call of one of a package's functions."""
        for (frame, _), found in zip(self.entries[::-1], self.locals[::-1]):
            if frame.f_code.co_name in functions and package in module_of(frame).partition(".")[0]:
                return found
        return None


def failing_entries(stacks: dict[int, list[Entry]], on_autograd_thread: bool) -> list[Entry]:
    """Take the current call out of `stacks`. In backward, it began on another thread."""
    own = stacks.pop(threading.get_ident(), [])
    waiting = [ident for ident, entries in stacks.items() if in_backward(entries)]
    if on_autograd_thread and not in_backward(own) and len(waiting) == 1:
        return stacks.pop(waiting[0]) + own
    return own


def local_roots(entries: Sequence[Entry], kind: Kind, suffix: str) -> Iterator[Root]:
    """Yield a root for each local of the frames."""
    for frame, _ in entries:
        if not is_plumbing(frame):
            where = f"{frame.f_code.co_name}(){suffix}"
            for name, value in read_locals(frame).items():
                yield Root(name, value, kind, where, mentioned=kind is Kind.THREAD)
