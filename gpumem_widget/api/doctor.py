"""What gpumem can and cannot see here, and why."""

from collections.abc import Iterator
from importlib import metadata

from gpumem_widget.api.last_minute import cache_folder
from gpumem_widget.api.monitor import Monitor
from gpumem_widget.model.ledger import Ledger, card_label
from gpumem_widget.model.units import size
from gpumem_widget.probe.objects import loaded
from gpumem_widget.views.document import Heading, Page, Table

Check = tuple[str, bool, str]


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def doctor_page(monitor: Monitor) -> Page:
    """Return every check. None of them imports torch or starts CUDA."""
    checks = [*_driver(monitor), *_torch(monitor), *_surroundings(monitor)]
    rows = [(topic, "yes" if seen else "no", text) for topic, seen, text in checks]
    return Page(
        [
            Heading(f"What gpumem {_version('gpumem-widget') or ''} can see here."),
            Table((), rows, "lll"),
        ]
    )


def _driver(monitor: Monitor) -> Iterator[Check]:
    devices = monitor.devices
    visible, nvml = devices.visible(), devices.nvml
    working = bool(nvml.cards()) and not nvml.hung
    yield (
        "driver",
        working,
        (
            f"NVIDIA {nvml.driver}"
            if working
            else (
                f"{nvml.problem or 'NVML does not answer'}, so free, context and other processes"
                " are unknown"
            )
        ),
    )
    if not visible:
        yield "GPU", False, devices.why_none()
    for device in visible:
        ledger = devices.read(device.index).ledger
        yield "GPU", ledger.free is not None, card_label(ledger)
        yield from _ownership(ledger)
    if (late := devices.late_visible_devices()) is not None:
        yield (
            "CUDA_VISIBLE_DEVICES",
            False,
            f"it is now {late!r}, but CUDA had read it already. Restart to apply it.",
        )


def _ownership(ledger: Ledger) -> Iterator[Check]:
    if ledger.context is None:
        yield (
            "  context",
            False,
            (
                "the driver does not tell this process's use (a container, MIG or Windows), so it"
                " is unattributed"
            ),
        )
    else:
        yield (
            "  context",
            True,
            size(ledger.context)
            + ", inferred, since the driver hides this process's id" * ledger.context_inferred,
        )
    if ledger.other_processes is None:
        yield (
            "  other processes",
            False,
            "the driver does not list their use, so it is unattributed",
        )
    else:
        nameless = any(process.user is None for process in ledger.processes)
        yield (
            "  other processes",
            True,
            size(ledger.other_processes)
            + ", some outside this container and so unnamed" * nameless,
        )


def _torch(monitor: Monitor) -> Iterator[Check]:
    allocator, version = monitor.allocator, loaded("torch", "__version__") or _version("torch")
    if version is None:
        yield "PyTorch", False, "it is not installed, so the ledger comes from the driver alone"
    elif allocator.built_for_gpu() is False or "+cpu" in version:
        yield (
            "PyTorch",
            False,
            f"{version} is built without CUDA. Install a CUDA build to use a GPU.",
        )
    elif not allocator.ready():
        yield (
            "PyTorch",
            True,
            f"{version}. Its allocator is read once your code starts CUDA; gpumem never does.",
        )
    else:
        native = allocator.backend() in (None, "native")
        yield "PyTorch", True, str(version)
        yield (
            "  segments and failures",
            native,
            (
                "the native allocator"
                if native
                else "cudaMallocAsync has only counters, read after a failure"
            ),
        )
        known = allocator.fraction(0) is not None
        yield (
            "  memory cap",
            known,
            "read from torch" if known else "this torch tells it only at a failure",
        )
        tracing = allocator.history_on()
        yield (
            "  allocation stacks",
            tracing,
            "being recorded" if tracing else "off until `%gpumem trace on`",
        )


def _surroundings(monitor: Monitor) -> Iterator[Check]:
    host = monitor.ram.read()
    yield (
        "host RAM",
        host is not None,
        f"{size(host.used)} of {size(host.limit)}" if host else "this system does not tell it",
    )
    widgets = {name: _version(name) for name in ("anywidget", "ipywidgets", "ipykernel", "ipython")}
    yield (
        "widgets",
        all(widgets.values()),
        ", ".join(f"{name} {found or 'missing'}" for name, found in widgets.items()),
    )
    if monitor.scope().notebook:
        kept = monitor.settings.last_minute
        yield "last minute", kept, f"kept in {cache_folder()}" if kept else "switched off"
    if monitor.poller.running:
        yield "poller", monitor.poller.problem is None, monitor.poller.problem or "running"
