"""The browser's memory and redraw time under a live dashboard, in real time, on replayed readings.

python -m benchmarks.browser [MINUTES]

The card changes at every reading, a cell starts every minute, and the timeline shows all time,
which is the most that it draws.
"""

import shutil
import statistics
import sys
import tempfile

from playwright.sync_api import sync_playwright

from tests.browser.conftest import Notebook, Server

START = """
import itertools, time
from tests.support import replay
card = replay.Player("batch_too_large"); replay.install(card)
readings = itertools.cycle(map(replay.load, ["adam_state", "pinned_segments", "cupy_pool"]))
%load_ext gpumem
%gpumem
"""
MINUTE = """
for _ in range(600):
    card.readings[0] = next(readings)
    time.sleep(0.1)
"""
# A long task is 50 ms or more of the page's thread, so it also counts the map, layout and paint.
# The control is fixed work after each redraw: when it is slow too, the machine was busy.
WATCH = """() => {
  [window.redraws, window.long, window.controls] = [[], [], []];
  const control = () => {
    const began = performance.now();
    let sum = 0;
    for (let i = 0; i < 5e6; i++) sum += Math.sqrt(i);
    window.sum = sum;
    controls.push(performance.now() - began);
  };
  const target = document.querySelector("[data-redraw-ms]");
  const redrawn = () => redraws.push(+target.dataset.redrawMs) && setTimeout(control, 100);
  new MutationObserver(redrawn).observe(target, { attributes: true });
  new PerformanceObserver((tasks) => long.push(...tasks.getEntries())).observe({ type: "longtask" });
}"""
TAKE = "[redraws.splice(0), long.splice(0).length, controls.splice(0)]"


def spread(times):
    slow = statistics.quantiles(times, n=100)[-1]
    return (
        f"median {statistics.median(times):.0f} ms, 99% {slow:.0f} ms, longest {max(times):.0f} ms"
    )


def measure(book, minutes):
    book.run(0)
    book.page.locator("[data-redraw-ms]").wait_for()
    book.page.get_by_label("Time shown").select_option("all time")
    book.page.evaluate(WATCH)
    tools = book.page.context.new_cdp_session(book.page)
    for minute in range(1, minutes + 1):
        book.run(1)
        book.page.wait_for_timeout(60_000)
        book.cell(1).get_by_text(f"[{minute + 1}]:").wait_for()
        if minute % 10 and minute != minutes:
            continue
        times, long, controls = book.page.evaluate(TAKE)
        tools.send("HeapProfiler.collectGarbage")
        heap = tools.send("Runtime.getHeapUsage")["usedSize"] / 1e6
        nodes = tools.send("Memory.getDOMCounters")["nodes"]
        print(
            f"minute {minute}: heap {heap:.1f} MB, {nodes} nodes; {len(times)} redraws,"
            f" {spread(times)}, {sum(t >= 50 for t in times)} of 50 ms or more;"
            f" {long} long tasks; control {spread(controls)}",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        server = Server(folder)
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            book = Notebook(browser, server, [START, MINUTE])
            measure(book, int(sys.argv[1]) if sys.argv[1:] else 60)
        finally:
            server.stop()
