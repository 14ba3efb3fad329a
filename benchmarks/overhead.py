"""What gpumem and its peers cost a training or generation step, on a real GPU.

    pip install stormlog ipyexperiments scipy transformers
    python -m benchmarks.overhead [SECONDS]

SECONDS is the time for the main comparison; the whole run takes about twice that.
"""

import sys

from tests.gpu import harness

LIGHT = "[nothing, loaded, dashboard, stormlog]"
HEAVY = "[trace_on, torch_history]"


def measure(kernel, seconds):
    def show(title, cell):
        kernel.run(cell, may_fail=True)
        print(f"{title}\n  {kernel.text()[-900:]}", flush=True)

    kernel.run(
        "%load_ext gpumem\nfrom benchmarks.tools import *\nstep = launch_bound(); step()\n%gpumem"
    )
    show("Launch-bound: GPT-2, 1 x 64", f"compare(step, {LIGHT}, {seconds})")
    show("", f"compare(step, {HEAVY}, {seconds * 0.12})")
    show("", f"for tool in (loaded, dashboard): thread_share(step, tool, {seconds * 0.07})")
    show("With 100,000 live blocks", "blocks = many_blocks()")
    show(
        "",
        f"compare(step, [dashboard], {seconds * 0.25}); thread_share(step, dashboard, {seconds * 0.05})",
    )
    kernel.run("del blocks; steps = {'launch_bound': step}")
    for name in ("compute_bound", "generation"):
        show(
            name,
            f"step = steps['{name}'] = {name}(); compare(step, {LIGHT} + {HEAVY}, {seconds * 0.14})",
        )
    for tool in ("mem_tracker", "ipyexperiments"):
        for name in ("launch_bound", "compute_bound", "generation"):
            show(name, f"compare(steps['{name}'], [{tool}], 0, block=0.05)")


if __name__ == "__main__":
    harness.preload()
    main_seconds = float(sys.argv[1]) if sys.argv[1:] else 130
    raise SystemExit(not harness.with_kernel(measure, main_seconds, seconds=5 * main_seconds + 120))
