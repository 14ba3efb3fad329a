"""The tools and workloads that `overhead` compares. This runs inside the kernel."""

import contextlib
import io
import math
import random
import statistics
import time
from types import SimpleNamespace

import torch

import gpumem
from gpumem_widget.api.monitor import current
from gpumem_widget.probe import devices
from tests.gpu import workloads


def launch_bound():
    step = workloads.gpt2()
    return lambda: step(1, 64)


def compute_bound():
    step = workloads.gpt2()
    return lambda: step(12, 512)


def generation():
    model = workloads.gpt2().model.eval()
    return lambda: workloads.generate(model, 1, 8)


@contextlib.contextmanager
def nothing(step):
    yield step


def _watch(watched):
    monitor = current()
    for listener in monitor.listeners:
        if hasattr(listener, "widget"):
            listener.watched, listener.heard = watched, monitor.now()


@contextlib.contextmanager
def _gpumem(step, *, watched):
    _watch(watched)
    current().poller.start()
    yield step
    current().poller.stop()


def loaded(step):
    return _gpumem(step, watched=False)


def dashboard(step):
    return _gpumem(step, watched=True)


@contextlib.contextmanager
def trace_on(step):
    monitor = current()
    monitor.allocator.start_history(monitor.settings.trace_entries)
    with loaded(step):
        yield step
    monitor.allocator.stop_history()


@contextlib.contextmanager
def torch_history(step):
    torch.cuda.memory._record_memory_history()
    yield step
    torch.cuda.memory._record_memory_history(None)


@contextlib.contextmanager
def stormlog(step):
    from stormlog.tracker import MemoryTracker

    tracker = MemoryTracker()
    tracker.start_tracking()
    yield step
    tracker.stop_tracking()


@contextlib.contextmanager
def ipyexperiments(step):
    from ipyexperiments import IPyExperimentsPytorch

    with contextlib.redirect_stdout(io.StringIO()):
        experiment = IPyExperimentsPytorch(exp_enable=False)
        step()  # it has just emptied the cache
        yield step
        experiment.cl.stop()


@contextlib.contextmanager
def mem_tracker(step):
    from torch.distributed._tools.mem_tracker import MemTracker

    with MemTracker() as tracker:
        forget = tracker.reset_mod_stats
        hook = torch.nn.modules.module.register_module_forward_hook
        # It refuses a second call of one model, which generation makes, until it is reset.
        handle = hook(
            lambda module, *_: (
                forget() if hasattr(module, "generate") and not module.training else None
            )
        )
        try:
            yield lambda: (step(), forget())
        finally:
            handle.remove()


def _block(tool, step, count):
    with tool(step) as run:
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(count):
            run()
        torch.cuda.synchronize()
        return (time.perf_counter() - began) / count


def _print(logs, plain, count):
    from scipy.stats import t

    print(
        f"  {len(plain)} rounds of {count} steps, {statistics.median(plain) * 1000:.1f} ms a step"
    )
    for name, values in logs.items():
        mean = statistics.mean(values)
        margin = t.ppf(0.975, len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
        print(
            f"  {name:<16} x{math.exp(mean):.4f}  ({math.exp(mean - margin):.4f} to"
            f" {math.exp(mean + margin):.4f})"
        )


def _rounds(step, tools, seconds, count):
    logs, plain = {tool.__name__: [] for tool in tools}, []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(plain) < 3:
        order = random.sample([None, *tools], len(tools) + 1)
        times = {tool: _block(tool or nothing, step, count) for tool in order}
        plain.append(times[None])
        for tool in tools:
            logs[tool.__name__].append(math.log(times[tool] / times[None]))
    _print(logs, plain, count)


def compare(step, tools, seconds, block=0.2):
    """Time each tool against nothing, in rounds of short blocks in random order."""
    current().poller.stop()
    _rounds(
        step, tools, seconds, max(1, round(block / min(_block(nothing, step, 2) for _ in range(2))))
    )


def compare_finely(step, modes, seconds):
    """Alternate single steps, which cancels far more drift than blocks do.

    Starting a thread for each step would overcount, so the poller keeps running and is gated.
    Its clock runs only while it is on, which keeps every periodic job at its real rate.
    """
    monitor, clock = current(), SimpleNamespace(at=0.0, since=None)
    base, real_tick = monitor.now(), monitor.poller._tick
    origin = time.monotonic() - base
    monitor.now = lambda: (
        base + clock.at + (time.perf_counter() - clock.since if clock.since else 0)
    )
    devices.time = SimpleNamespace(monotonic=lambda: origin + monitor.now())
    monitor.poller._tick = lambda: real_tick() if clock.since else monitor.settings.interval

    def gate(mode):
        @contextlib.contextmanager
        def gated(step):
            _watch(mode == "dashboard")
            clock.since = time.perf_counter()
            yield step
            clock.at, clock.since = clock.at + time.perf_counter() - clock.since, None

        gated.__name__ = mode
        return gated

    for mode in modes:
        monitor.poller.start()
        _rounds(step, [nothing, gate(mode)] if mode == "loaded" else [gate(mode)], seconds, 1)
        monitor.poller.stop()
    del monitor.now
    devices.time, monitor.poller._tick = time, real_tick


def thread_share(step, tool, seconds):
    """Print the poller's CPU time over wall time, which is the most that it can hold the GIL."""
    poller = current().poller
    with tool(step):
        time.sleep(0.3)
        began, used = time.perf_counter(), poller.cpu_seconds
        while time.perf_counter() - began < seconds:
            step()
        share = (poller.cpu_seconds - used) / (time.perf_counter() - began)
    print(f"  {tool.__name__:<16} thread {share:.2%} of wall time")


def many_blocks():
    blocks = [torch.empty(random.randint(1, 20_000), device="cuda") for _ in range(100_000)]
    began = time.perf_counter()
    current().read_map(0)
    print(
        f"  one read of the map takes {time.perf_counter() - began:.2f} s;"
        f" {gpumem.ledger().allocated >> 20} MiB"
    )
    return blocks
