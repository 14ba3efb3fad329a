"""The browser's memory and redraw time over an hour's worth of frames, sent as fast as it draws.

python -m benchmarks.browser [FRAMES]
"""

import shutil
import statistics
import sys
import tempfile

from playwright.sync_api import sync_playwright

from tests.browser.conftest import Notebook, Server

FEED = """
from tests.support import replay
card = replay.Player("batch_too_large"); monitor = replay.install(card)
%load_ext gpumem
%gpumem
"""
SEND = """
import itertools, time
monitor.poller.stop()
clock, names = globals().get("clock", monitor.now()), itertools.cycle(["adam_state", "pinned_segments", "cupy_pool"])
monitor.now = lambda: clock
for _ in range({}):
    card.show(next(names))
    for _ in range(5):
        clock += 0.1
        monitor.listeners[-1].heard = clock
        monitor.read(0)
    monitor.listeners[-1].tick(clock)
    time.sleep(0.02)
"""
WATCH = """() => {
  window.times = [];
  const target = document.querySelector("[data-redraw-ms]");
  new MutationObserver(() => times.push(+target.dataset.redrawMs)).observe(target, { attributes: true });
}"""

if __name__ == "__main__":
    frames = int(sys.argv[1]) if sys.argv[1:] else 7200
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        server = Server(folder)
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            book = Notebook(browser, server, [FEED, SEND.format(frames // 4)])
            book.run(0)
            book.page.locator("[data-redraw-ms]").wait_for()
            tools = book.page.context.new_cdp_session(book.page)
            for quarter in range(4):
                book.page.evaluate(WATCH) if not quarter else book.page.evaluate("times.length = 0")
                book.run(1)
                book.cell(1).get_by_text(f"[{quarter + 2}]:").wait_for(timeout=1_800_000)
                times = book.page.evaluate("times")
                tools.send("HeapProfiler.collectGarbage")
                heap = tools.send("Runtime.getHeapUsage")["usedSize"] / 1e6
                slow = statistics.quantiles(times, n=20)[-1]
                print(
                    f"{heap:.1f} MB; redraw median {statistics.median(times):.0f} ms, 95% {slow:.0f} ms",
                    flush=True,
                )
        finally:
            server.stop()
