"""What gpumem and its peers cost a training or generation step, on a real GPU.

    pip install stormlog ipyexperiments scipy transformers
    python -m benchmarks.overhead [SECONDS]

SECONDS is about how long the comparisons take; the two slowest peers add a minute.
"""

import sys

from tests.gpu import harness

TOOLS = "[nothing, loaded, dashboard, stormlog, trace_on, torch_history]"


def measure(kernel, seconds):
    def show(title, cell):
        kernel.run(cell, may_fail=True)
        print(f"{title}\n  {kernel.text()[-900:]}", flush=True)

    kernel.run(
        "%load_ext gpumem\nfrom benchmarks.tools import *\nstep = launch_bound(); step()\n%gpumem"
    )
    fine = "Launch-bound (GPT-2, 1 x 64), step by step"
    show(fine, f"compare_finely(step, ['loaded', 'dashboard'], {seconds * 0.19})")
    show("", f"for tool in (loaded, dashboard): thread_share(step, tool, {seconds * 0.03})")
    show("With 100,000 live blocks", "blocks = many_blocks()")
    show("", f"compare_finely(step, ['dashboard'], {seconds * 0.15})")
    kernel.run(
        "del blocks; steps = {'launch_bound': step, 'compute_bound': compute_bound(), 'generation':"
        " generation()}"
    )
    for name, share in (("launch_bound", 0.13), ("compute_bound", 0.05), ("generation", 0.08)):
        show(f"{name}, in blocks", f"compare(steps['{name}'], {TOOLS}, {seconds * share})")
    for tool in ("ipyexperiments", "mem_tracker"):
        for name in ("launch_bound", "compute_bound", "generation"):
            show(name, f"compare(steps['{name}'], [{tool}], 0, block=0.05)")


if __name__ == "__main__":
    harness.preload()
    main_seconds = float(sys.argv[1]) if sys.argv[1:] else 600
    raise SystemExit(not harness.with_kernel(measure, main_seconds, seconds=main_seconds + 300))
