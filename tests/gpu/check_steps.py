"""True peaks, leaks and warnings on a real card, and that measuring steps does no harm there."""

import json
from pathlib import Path

from tests.gpu import harness
from tests.support import growth

HIGHER = "del [torch.empty(8 << 30, dtype=torch.uint8, device='cuda')][0]; torch.cuda.empty_cache()"
GPT2 = "step = workloads.gpt2(n_layer=4)\n"
TRAINER = """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
rows = [dict(input_ids=ids, labels=ids) for ids in torch.randint(50257, (160, 256))]
arguments = TrainingArguments(tempfile.mkdtemp(), num_train_epochs=1, save_strategy="no", report_to=[], disable_tqdm=True)
trainer = Trainer(GPT2LMHeadModel(GPT2Config(n_layer=4)), arguments, train_dataset=rows)
"""
LIGHTNING = f"""{GPT2}
import lightning
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = step.model
    def training_step(self, _): return step.loss_of(8, 256)
    def configure_optimizers(self): return torch.optim.AdamW(self.parameters())
fitter = lightning.Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, max_epochs=1)
"""
COMPILED = """
model = nn.Sequential(*(nn.TransformerEncoderLayer(512, 8, batch_first=True) for _ in range(2))).cuda()
fast = torch.compile(model)
step = workloads.trainer(model, lambda: fast(torch.ones(32, 256, 512, device='cuda')).square().mean())
step(); step()
"""
LOOPS = {
    "by_hand": (GPT2, "for _ in range(20): step(8, 256)"),
    "trainer": (TRAINER, "trainer.train();"),
    "lightning": (LIGHTNING, "fitter.fit(Module(), list(range(20)))"),
    "compiled": (COMPILED, "for _ in range(20): step()"),
    "generate": (f"{GPT2}step.model.eval();", "for _ in range(3): workloads.generate(step.model, 64, 200)"),
}  # fmt: skip
CARD = """
from cuda.bindings import runtime
torch.cuda.set_per_process_memory_fraction(CUT / torch.cuda.mem_get_info()[1])
DEVICE, TOTAL, PACE, native = "cuda", CUT, 0.03, runtime.cudaMalloc
from gpumem_widget.session.monitor import current
def own(notices):  # other checks share the card
    return [n for n in notices if getattr(n, "part", "") not in ("other_processes", "unattributed")]
def used(): return torch.cuda.memory_allocated()
"""
CUT = 8 << 30
KEEP_WINDOWS = """
from gpumem_widget.session.monitor import current
from tests.support import windows
seen, steps = [], current().steps
steps._done = lambda found, done=steps._done: (seen.append(found), done(found))
"""


def _named(check, name):
    check.__name__ = name
    return check


def _reference(name):
    def check(kernel, out):
        setup, loop = LOOPS[name]
        kernel.run(f"%unload_ext gpumem\nimport tempfile\n{setup}")
        kernel.run(f"torch.cuda.reset_peak_memory_stats()\n{loop}")
        peak = kernel.value("torch.cuda.max_memory_allocated()")
        Path(out, f"peak_{name}.json").write_text(json.dumps(peak))
        return peak

    return _named(check, f"peak_{name}_without")


def _peak(name):
    def check(kernel, out):
        setup, loop = LOOPS[name]
        kernel.run(f"import tempfile\n{HIGHER}\n{setup}")
        higher = kernel.value("torch.cuda.max_memory_allocated()")
        kernel.run(KEEP_WINDOWS, counted=False)
        kernel.run(loop)
        cell, step = kernel.value("[gpumem.cells()[-1].peak, gpumem.step().to_dict()]")
        kernel.run("%gpumem step", counted=False)
        print(f"{name}\n{kernel.text()}")
        true = json.loads(Path(out, f"peak_{name}.json").read_text())
        windows = kernel.value("[windows.dump(found) for found in seen if found.calls]")
        harness.save(out, f"windows_{name}", {"windows": windows, "peak": true})
        assert higher > 1.1 * true
        assert abs(cell / true - 1) < 0.01, (cell, true, step)
        assert abs(step["peak"] / true - 1) < 0.01, (true, step)
        return (
            f"cell x{cell / true:.4f}, step x{step['peak'] / true:.4f}, in {len(windows)} windows"
        )

    return _named(check, f"peak_{name}")


def _keep_floors(kernel, out, name, leaks):
    """Save what the judge was given, which the tests with no GPU give it again."""
    floors, (start, end) = kernel.value("[kept_floors, kept_times]")
    harness.save(
        out,
        f"floors_{name}",
        {"floors": floors, "start": start, "end": end, "total": CUT, "leaks": leaks},
    )
    kernel.run(f"gpumem.save('{out}/floors_{name}.gpumem', overwrite=True)", counted=False)


def _loop(kernel, cell, until):
    kernel.run(f"CUT = {CUT}{CARD}{growth.SETUP}")
    kernel.run(f"""
began, noticed = time.time(), []
def going():
    global kept_floors, kept_times
    noticed.extend((notice, used()) for notice in own(current().watch.notices(0)))
    if not ({until}):
        return True
    kept_floors, kept_times = current().steps.floors_of(0), [current().work[1], current().now()]""")
    kernel.run(cell)


def _leak(name):
    def check(kernel, out):
        leak = growth.LEAKS[name]
        _loop(kernel, leak.cell, "noticed or used() > TOTAL / 2")
        if leak.again:
            for one in growth.NAMES[:6]:
                kernel.run(leak.again.format(name=one))
            kernel.run("noticed = [(notice, used()) for notice in own(gpumem.leaks())]")
        else:
            _keep_floors(kernel, out, name, True)
        part, holder, taken = kernel.value(
            "[noticed[0][0].part, noticed[0][0].holder, noticed[0][1]]"
        )
        assert (part, holder, taken < CUT / 2) == (leak.part, leak.holder, True), (holder, taken)
        return f"found with {taken / CUT:.0%} of the card allocated"

    return _named(check, f"leak_{name}")


def _healthy(name):
    def check(kernel, out):
        _loop(kernel, growth.HEALTHY[name], "time.time() - began > 12")
        _keep_floors(kernel, out, name, False)
        notices = kernel.value("[repr(n) for entry in current().watch.log for n in own(entry.all)]")
        assert notices == [], notices
        return "no notice"

    return _named(check, f"look_alike_{name}")


def late_leak(kernel, out):
    """It begins when the loop has been steady for long enough to be read at the slowest pace."""
    cell = """kept = []
while going():
    out = train(batch())
    if time.time() - began > 12:
        kept.append(out[: WIDE // 4].detach().clone())"""
    _loop(kernel, cell, "noticed or used() > TOTAL / 2")
    found = kernel.value("[(notice.holder, taken) for notice, taken in noticed[:1]]")
    assert [(holder, taken < CUT / 2) for holder, taken in found] == [("kept", True)], found
    return f"found with {found[0][1] / CUT:.0%} of the card allocated"


def near_the_limit(kernel, out):
    # With no gaps between blocks, the step still fits when its peak is 94% of the cap.
    kernel.run("torch._C._accelerator_setAllocatorSettings('expandable_segments:True')")
    kernel.run(f"{GPT2}step(8, 256); step(8, 256); torch.cuda.empty_cache()")
    share = "torch.cuda.max_memory_allocated() / 0.94 / torch.cuda.mem_get_info()[1]"
    kernel.run(f"torch.cuda.set_per_process_memory_fraction({share}); time.sleep(6)")
    kernel.run("for _ in range(20): step(8, 256)")
    assert "near the limit" in kernel.text(), kernel.text()
    return kernel.text()


def no_recompile_or_broken_capture(kernel, out):
    kernel.run(COMPILED.replace("compile(model)", "compile(model, mode='reduce-overhead')"))
    kernel.run("torch._dynamo.config.error_on_recompile = True\nfor _ in range(300): step()")
    kernel.run("""x, graph = torch.ones(4, 8, 512, device="cuda"), torch.cuda.CUDAGraph()
with torch.no_grad():
    expected = model.eval()(x)
    with torch.cuda.graph(graph):
        for _ in range(40):
            y = model(x); time.sleep(0.05)
graph.replay()""")
    assert kernel.value("torch.equal(y, expected)")
    return kernel.value("gpumem.step().to_dict()")


def history_and_profiler_in_mid_cell(kernel, out):
    kernel.run(f"{GPT2}step(2, 64)")
    kernel.run("""step(2, 64)
torch.cuda.memory._record_memory_history(stacks="python")
before = torch.cuda.memory_stats()["allocation.all.allocated"]
with torch.profiler.profile(profile_memory=True) as profile:
    for _ in range(20): step(2, 64)
made = torch.cuda.memory_stats()["allocation.all.allocated"] - before""")
    kernel.run("trace = torch.cuda.memory._snapshot()['device_traces'][0]")
    assert kernel.value("sum(entry['action'] == 'alloc' for entry in trace) == made")
    return "the user's trace has every allocation since they asked, and none from before"


BATCHES = [
    [*map(_reference, LOOPS), no_recompile_or_broken_capture, history_and_profiler_in_mid_cell],
    [*map(_peak, LOOPS), near_the_limit],
    [*map(_leak, growth.LEAKS)],
    [*map(_healthy, growth.HEALTHY), late_leak],
]
