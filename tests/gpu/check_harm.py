"""The rules under "never harm" that take a real card."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HUGE = "torch.empty(1 << 40, device='cuda')"
TRAIN = """
def train():
    torch.manual_seed(0)
    step = workloads.gpt2(n_layer=2, attn_implementation="eager")
    losses = [step(2 + i % 3, 64 + 8 * i).hex() for i in range(40)]
    return losses, torch.cuda.memory_stats()
torch.use_deterministic_algorithms(True, warn_only=True)
"""


def _script(text, *options, **environment):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(text)
        command = [sys.executable, "-m", "gpumem", "run", *options, f"{folder}/job.py"]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def training_without(kernel, out):
    kernel.run("%unload_ext gpumem" + TRAIN)
    losses, counters = kernel.value("train()")
    Path(out, "unwatched.json").write_text(json.dumps([losses, counters]))
    assert len(set(losses)) == 40
    return "the reference for identical_training"


def identical_training(kernel, out):
    kernel.run("%gpumem" + TRAIN)
    assert kernel.value("train()") == json.loads(Path(out, "unwatched.json").read_text())
    return "40 losses and every allocator counter are identical"


def many_threads(kernel, out):
    kernel.run(f"""%gpumem
import threading
caught, wrong = [], []
def work(i):
    for turn in range(20):
        try:
            kept = tuple(torch.ones(1000 + i, device="cuda") for _ in range(4))
            if turn % 4 == i % 4:
                {HUGE}
        except torch.OutOfMemoryError:
            caught.append(i)
        except BaseException as error:
            wrong.append(repr(error))
threads = [threading.Thread(target=work, args=(i,)) for i in range(128)]
for t in threads: t.start()
for t in threads: t.join()""")
    assert kernel.value("[len(caught), wrong, gpumem.last_oom()]") == [640, [], None]
    kernel.run(HUGE, may_fail=True)
    assert "needed 4.0 TiB" in kernel.text()
    return "640 handled failures on 128 threads"


def graph_capture(kernel, out):
    kernel.run("""%gpumem
x = torch.ones(256, 256, device="cuda"); x @ x
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x
    for _ in range(150):
        y = (y @ x) / 256; time.sleep(0.01)""")
    kernel.run("%gpumem free")
    assert "left alone: a CUDA graph" in kernel.text()
    kernel.run("x.fill_(1); graph.replay()")
    assert kernel.value("y.mean().item()") == 1
    return "captured under the dashboard, and replayed after free"


def compiled(kernel, out):
    kernel.run("""%gpumem
model = torch.compile(nn.Sequential(nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 1)).cuda())
loss = model(torch.ones(8192, 512, device="cuda")).sum()""")
    graph = kernel.value("next(h.graph for h in gpumem.holders() if h.name == 'loss')")
    kernel.run("loss.backward()")
    kernel.run(
        "torch.compile(lambda x: x[:, None] * x[None, :])(torch.ones(1 << 20, device='cuda'))",
        may_fail=True,
    )
    assert graph >= 16 << 20
    assert kernel.value("gpumem.last_oom().cause") == "request_too_large"
    return f"a compiled graph keeps {graph} bytes; a compiled failure is reported"


def data_loaders(kernel, out):
    kernel.run("%gpumem\nx = torch.ones(1, device='cuda')")
    for method in ("fork", "spawn"):
        loader = f"torch.utils.data.DataLoader(range(64), 8, num_workers=2, multiprocessing_context='{method}')"
        assert kernel.value(f"sum(batch.cuda().sum().item() for batch in {loader})") == 2016
    return "fork and spawn"


def batch_finders(kernel, out):
    kernel.run("""
import lightning, tempfile
from accelerate.utils import find_executable_batch_size
torch.cuda.set_per_process_memory_fraction(4.2 * 2**30 / gpumem.ledger().total)
@find_executable_batch_size(starting_batch_size=16)
def attempt(batch_size):
    return len(torch.empty(batch_size, 1 << 28, device="cuda"))
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.batch_size = nn.Linear(1, 1 << 22), 2
    def training_step(self, x): return self.layer(x).square().mean()
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)
    def train_dataloader(self): return torch.utils.data.DataLoader(torch.ones(9999, 1), self.batch_size)
trainer = lightning.Trainer(default_root_dir=tempfile.mkdtemp(), logger=False, enable_progress_bar=False)
found = attempt(), lightning.pytorch.tuner.Tuner(trainer).scale_batch_size(Module())""")
    found, report = kernel.value("[found, gpumem.last_oom()]")
    assert found[0] == 4
    assert 16 <= found[1] <= 128
    assert report is None
    return f"found {found}, with no report"


def malloc_async(kernel, out):
    job = f"import torch, gpumem\nx = torch.ones(1 << 28, device='cuda')\nprint(gpumem.ledger(), gpumem.holders(), gpumem.free())\n{HUGE}"
    done = _script(job, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    assert done.returncode == 1
    assert "Out of memory on cuda:0" in done.stderr, done.stderr
    assert "`x`" in done.stdout
    return done.stderr[done.stderr.index("Out of memory on") :]


def first_call_in_a_script(kernel, out):
    done = _script(f"import torch\n{HUGE}", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    assert "needed 4.0 TiB" in done.stderr, done.stderr
    assert "read afterwards" not in done.stderr
    return "the observer was attached in time"


def users_history(kernel, out):
    kernel.run(
        "torch.cuda.memory._record_memory_history(max_entries=1000); x = torch.ones(MiB, device='cuda')"
    )
    kernel.run("%gpumem trace on\n%gpumem trace off")
    kernel.run("%%gpumem\ny = torch.ones(MiB, device='cuda')")
    kernel.run("%unload_ext gpumem")
    actions = kernel.value(
        "[e['action'] for e in torch.cuda.memory._snapshot()['device_traces'][0]]"
    )
    assert actions.count("alloc") == 2
    return "the trace is intact"


def sticky_assert(kernel, out):
    kernel.run("%gpumem\nx = torch.ones(4, device='cuda')")
    reply = kernel.run("x[torch.tensor([9], device='cuda')].item()", may_fail=True)
    assert "device-side assert" in reply["evalue"]
    assert "Out of memory" not in kernel.text()
    kernel.run("%gpumem status\n%gpumem who\n%gpumem doctor")
    return "the error is left alone, and the ledger still reads"


def frees_and_forgets(kernel, out):
    kernel.run(
        f"mine = torch.ones(MiB, device='cuda')\ndef work():\n    a = torch.ones(64 * MiB, device='cuda')\n    {HUGE}"
    )
    kernel.run("torch.ones(8, 8, device='cuda') @ torch.ones(8, 8, device='cuda')")
    kernel.run("work()", may_fail=True)
    assert kernel.value("gpumem.last_oom().still_held") == 256 << 20
    kernel.run("%gpumem free --dry-run")
    assert kernel.value("torch.cuda.memory_allocated()") > 256 << 20
    kernel.run("%gpumem free")
    shown, left = kernel.text(), kernel.value("torch.cuda.memory_allocated()")
    assert left == 4 << 20, (left, shown)
    kernel.run(f"""gc.disable()
def retry():
    model = nn.Linear(8192, 8192, device="cuda")
    try:
        {HUGE}
    except torch.OutOfMemoryError:
        del model
    return torch.cuda.memory_allocated()""")
    assert kernel.value("retry()") == 4 << 20
    return shown


BATCHES = [
    [training_without, many_threads, graph_capture, compiled, data_loaders, batch_finders],
    [
        identical_training,
        malloc_async,
        first_call_in_a_script,
        users_history,
        sticky_assert,
        frees_and_forgets,
    ],
]
