"""What gpumem and its peers cost a training or generation step, on a real GPU.

    pip install stormlog ipyexperiments scipy transformers
    python -m benchmarks.overhead [SECONDS]

SECONDS is about how long the comparisons take; the two slowest peers add a minute.
"""

import multiprocessing
import statistics
import sys

from tests.gpu import harness

KERNELS = 3
"""The launch-bound step leaves the card mostly idle, so several kernels gather pairs at once."""
TOOLS = ["nothing", "loaded", "dashboard", "stormlog", "trace_on", "torch_history"]
SLOW_PEERS = ["ipyexperiments", "mem_tracker"]
START = """
%load_ext gpumem
from benchmarks import pairs, tools
step = tools.launch_bound(); step(); step()
%gpumem
"""


def slowdown(times, base):
    """Return the ratio of total times, with a 95% interval from the pairs' differences."""
    from scipy import stats

    extra = [(a - b) / statistics.mean(base) for a, b in zip(times, base)]
    ratio = 1 + statistics.mean(extra)
    margin = stats.t.ppf(0.975, len(extra) - 1) * stats.sem(extra)
    return f"x{ratio:.4f} ({ratio - margin:.4f} to {ratio + margin:.4f})"


def show(title, results):
    times = {name: [t for result in results for t in result[name]] for name in results[0]}
    plain = times.pop("plain")
    print(f"{title}: {len(plain)} pairs, {statistics.mean(plain) * 1000:.1f} ms a step")
    for name, values in times.items():
        print(f"  {name:<16} {slowdown(values, plain)}")
    if "stormlog" in times:
        print(f"  dashboard against stormlog {slowdown(times['dashboard'], times['stormlog'])}")
    sys.stdout.flush()


def measure(kernel, first, seconds, barrier, results):
    def together(title, expression):
        barrier.wait()
        results.put(kernel.value(expression))
        if first:
            show(title, [results.get() for _ in range(KERNELS)])

    kernel.run(START)
    shares = {"nothing": 0.07, "known_delay": 0.05, "loaded": 0.23, "dashboard": 0.2}
    for tool, share in shares.items():
        together("Step by step", f"pairs.step_by_step(step, {tool!r}, {seconds * share})")
    together("Launch-bound, in blocks", f"pairs.in_blocks(step, {TOOLS}, {seconds * 0.15})")
    kernel.run("blocks = tools.many_blocks()")
    print(kernel.text(), flush=True)
    together("100,000 live blocks", f"pairs.step_by_step(step, 'dashboard', {seconds * 0.13})")
    if first:
        kernel.run("del blocks; tools.release()")
        alone(kernel, seconds)


def alone(kernel, seconds):
    """Measure what needs the card to itself."""
    for tool in ("loaded", "dashboard"):
        share = kernel.value(f"pairs.thread_share(step, {tool!r}, {seconds * 0.02})")
        print(f"{tool}: the poller's thread runs for {share:.2%} of wall time", flush=True)
    for name, share in (("launch_bound", 0), ("compute_bound", 0.05), ("generation", 0.08)):
        kernel.run(f"step = tools.{name}(); step()")
        if share:
            show(name, [kernel.value(f"pairs.in_blocks(step, {TOOLS}, {seconds * share})")])
        for peer in SLOW_PEERS:
            show(name, [kernel.value(f"pairs.in_blocks(step, [{peer!r}], 0, block=0.05)")])


def main(seconds):
    harness.preload()
    shared = multiprocessing.Barrier(KERNELS), multiprocessing.SimpleQueue()
    limit = seconds + 300

    def run(first):
        assert harness.with_kernel(measure, first, seconds, *shared, seconds=limit)

    pids = [harness.fork(run, number == 0) for number in range(KERNELS)]
    results = [harness.wait(pid, limit + 10) for pid in pids]
    return all(results)


if __name__ == "__main__":
    raise SystemExit(not main(float(sys.argv[1]) if sys.argv[1:] else 750))
