"""The ledger, from real readings and from those readings as other machines would give them."""

import threading
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpumem
from gpumem_widget.diagnosis.ledger import build_ledger, follower, identify
from gpumem_widget.model.ledger import PARTS, Card, Process
from gpumem_widget.model.units import GiB, MiB
from gpumem_widget.probe.device import devices, nvml
from gpumem_widget.probe.device.host import HostRam
from tests.support import replay
from tests.support.replay import NVMLError, Player, ReplayAllocator, ReplayNvml, install, load


def adds_up(ledger):
    parts = [getattr(ledger, part) or 0 for part in PARTS]
    return min(parts) >= 0 and sum(parts) == ledger.total + ledger.overcommitted


def refuse(*_, **__):
    raise NVMLError("Not Supported")


@pytest.mark.parametrize("name", replay.READINGS)
def test_adds_up_and_matches_bisection(name):
    install(Player(name))
    ledger, reading = gpumem.ledger(), load(name)
    assert adds_up(ledger)
    assert (ledger.free, ledger.total) == tuple(reading["mem_get_info"])
    assert ledger.total + ledger.driver_reserved == reading["nvml_memory"]["total"]
    assert ledger.unattributed < 16 * MiB
    if reading["largest_allocatable"] is not None:
        assert abs(ledger.largest_allocatable - reading["largest_allocatable"]) <= 4 * MiB


def test_works_from_nvml_alone_before_torch_starts():
    card = Player("other_process")
    card.started = False
    install(card, pid=1)
    ledger = gpumem.ledger()
    assert (ledger.allocated, ledger.context, len(ledger.processes)) == (0, 0, 2)
    assert adds_up(ledger)


def test_infers_our_entry_in_a_container():
    install(Player("pinned_segments"), pid=1)
    ledger = gpumem.ledger()
    assert (ledger.context, ledger.other_processes, ledger.context_inferred) == (518 * MiB, 0, True)
    assert "inferred" in repr(ledger)


def test_never_blames_a_process_that_might_be_ourselves():
    install(Player("other_process"), pid=1)
    ledger = gpumem.ledger()
    assert (ledger.context, ledger.other_processes, ledger.processes) == (None, None, ())
    assert adds_up(ledger)


def test_finds_the_entry_that_tracks_reserved_bytes():
    before = [Process(7, 9 * GiB), Process(8, 50 * GiB)]
    after = [Process(7, 10 * GiB), Process(8, 50 * GiB)]
    found = identify(after, 1, 9 * GiB, on_device=True, tracked=follower(before, after, GiB))
    assert (found.own, found.others, found.inferred_pid) == (10 * GiB, (after[1],), 7)


@given(st.data())
def test_adds_up_whatever_the_readings(data):
    size = st.integers(0, 100 * GiB)
    total, reserved = data.draw(size), data.draw(size)
    processes = data.draw(
        st.none() | st.lists(st.builds(Process, st.integers(1, 4), st.none() | size), max_size=4)
    )
    card = Card(total, data.draw(st.none() | st.integers(0, total)), None, processes)
    ownership = identify(processes, 1, reserved, on_device=data.draw(st.booleans()))
    assert adds_up(build_ledger(card, data.draw(st.integers(0, reserved)), reserved, ownership))


@pytest.mark.parametrize("visible", ["5,2", "GPU-0005,GPU-0002-replay", "5,2,9,1"])
def test_follows_cuda_visible_devices_on_eight_cards(monkeypatch, visible):
    card = Player(*replay.READINGS[:8])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    install(card, allocator=ReplayAllocator(card, order=[5, 2]))
    for card.started in (False, True):
        assert [gpumem.ledger(i).free for i in (0, 1)] == [
            card.readings[i]["nvml_memory"]["free"] for i in (5, 2)
        ]
    with pytest.raises(gpumem.GpumemError, match="no cuda:2: the last visible device is cuda:1"):
        gpumem.ledger("cuda:2")


def test_matches_cards_by_uuid_and_notices_a_late_variable(monkeypatch):
    card = Player("graph_pool", "cupy_pool")
    monitor = install(card, allocator=ReplayAllocator(card, order=[1, 0]))
    assert gpumem.ledger(0).context > 50 * GiB
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert monitor.devices.late_visible_devices() == "1"


def test_mig_reads_the_instance_and_not_the_whole_card():
    card = Player("pinned_segments")

    class Mig(ReplayNvml):
        nvmlDeviceGetComputeRunningProcesses = refuse

        def nvmlDeviceGetMigMode(self, handle):
            return [1, 1]

        def nvmlDeviceGetMaxMigDeviceCount(self, handle):
            return 7

        def nvmlDeviceGetMigDeviceHandleByIndex(self, handle, index):
            return False if index == 0 else refuse()

        def nvmlDeviceGetUUID(self, handle):
            return "MIG-0000-replay" if handle is False else "GPU-parent"

        def nvmlDeviceGetMemoryInfo(self, handle, version=None):
            return super().nvmlDeviceGetMemoryInfo(0) if handle is False else refuse()

    install(card, Mig(card))
    ledger = gpumem.ledger()
    assert (ledger.context, ledger.unattributed // MiB) == (None, 526)
    assert adds_up(ledger)


def test_windows_hides_each_process_and_spills_into_host_ram():
    card = Player("view_keeps_base")

    class Wddm(ReplayNvml):
        def nvmlDeviceGetMemoryInfo(self, handle, version=None):
            return SimpleNamespace(total=48 * GiB, reserved=0, free=0)

        def nvmlDeviceGetComputeRunningProcesses(self, handle):
            return [SimpleNamespace(pid=pid, usedGpuMemory=None) for pid in (replay.PID, 4)]

    install(card, Wddm(card))
    ledger = gpumem.ledger()
    assert (ledger.context, ledger.other_processes) == (None, None)
    assert ledger.overcommitted == ledger.allocated - 48 * GiB
    assert adds_up(ledger)
    assert "in host RAM" in repr(ledger)


@pytest.mark.parametrize(
    "broken",
    [
        "nvmlInit",
        "nvmlDeviceGetComputeRunningProcesses",
        "nvmlDeviceGetUUID",
    ],
)
def test_a_failing_query_costs_only_its_figure(broken):
    card = Player("pinned_segments")
    install(card, type("Broken", (ReplayNvml,), {broken: refuse})(card))
    ledger = gpumem.ledger()
    assert ledger.allocated // MiB == 648
    assert adds_up(ledger) if ledger.free is not None else ledger.unattributed is None


def test_where_the_driver_will_not_say_what_is_free_the_rest_is_not_called_used():
    card = Player("pinned_segments")
    install(card, type("Unified", (ReplayNvml,), {"nvmlDeviceGetMemoryInfo": refuse})(card))
    ledger = gpumem.ledger()
    assert (ledger.allocated // MiB, ledger.context // MiB) == (648, 518)
    assert (ledger.free, ledger.unattributed) == (None, None)


def test_polling_asks_the_driver_once_a_second_unless_reserved_moves(monkeypatch):
    player, clock, asked = Player("adam_state"), SimpleNamespace(monotonic=lambda: now), []

    class Counting(ReplayNvml):
        def nvmlDeviceGetMemoryInfo(self, handle, version=None):
            asked.append(now)
            return super().nvmlDeviceGetMemoryInfo(handle, version)

    now = 100
    monkeypatch.setattr(devices, "time", clock)
    read = install(player, Counting(player)).devices.read
    read(0)
    asked.clear()
    for fifth in range(1, 12):
        now = 100 + fifth / 5
        read(0, polling=True)
    assert asked == [101, 102]
    read(0)
    assert asked[2:] == [now]
    player.show("cupy_pool")
    assert read(0, polling=True).ledger.free == load("cupy_pool")["nvml_memory"]["free"]


@pytest.mark.parametrize(("calm", "listed"), [(False, [106, 112, 118]), (True, [120])])
def test_processes_are_listed_less_often_while_steps_are_calm(calm, listed, monkeypatch):
    player, clock, asked = Player("adam_state"), SimpleNamespace(monotonic=lambda: now), []

    class Counting(ReplayNvml):
        def nvmlDeviceGetComputeRunningProcesses(self, handle):
            asked.append(now)
            return super().nvmlDeviceGetComputeRunningProcesses(handle)

    now = 100
    monkeypatch.setattr(devices, "time", clock)
    read = install(player, Counting(player)).devices.read
    read(0)
    asked.clear()
    for second in range(2, 23, 2):
        now = 100 + second
        read(0, polling=True, calm=calm)
    assert asked == listed


def test_a_hung_driver_does_not_hang_the_caller(monkeypatch):
    monkeypatch.setattr(nvml, "_TIMEOUT", 0.05)
    card, released = Player("pinned_segments"), threading.Event()
    hanging = type(
        "Hanging",
        (ReplayNvml,),
        {"nvmlDeviceGetComputeRunningProcesses": lambda *_: released.wait() and []},
    )
    monitor = install(card, hanging(card))
    try:
        ledger = gpumem.ledger()
        assert monitor.devices.nvml.hung
    finally:
        released.set()
    assert (ledger.free, ledger.largest_allocatable) == (None, None)
    assert (ledger.free, ledger.unattributed) == (None, None)


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/pod/box", "pod", {"memory.max": 8 * GiB, "memory.current": 7 * GiB, "memory.stat": f"inactive_file {GiB}"}),
        ("4:memory:/box", "memory", {"memory.limit_in_bytes": 8 * GiB, "memory.usage_in_bytes": 7 * GiB, "memory.stat": f"total_inactive_file {GiB}"}),
    ],
)  # fmt: skip
def test_host_ram_is_measured_against_the_containers_limit(tmp_path, membership, folder, files):
    texts = {f"sys/fs/cgroup/{folder}/{name}": text for name, text in files.items()}
    texts |= {
        "proc/meminfo": "MemTotal: 99999999 kB\nMemAvailable: 9 kB",
        "proc/self/cgroup": membership,
    }
    for path, text in texts.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    assert HostRam(tmp_path).read() == (6 * GiB, 8 * GiB)


def test_autocast_is_seen_from_inside_an_operator_that_it_has_cast():
    import torch

    from gpumem_widget.probe.device.allocator import TorchAllocator

    key = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
    with torch.autocast("cpu"), torch._C._ExcludeDispatchKeyGuard(key):
        assert not torch.is_autocast_enabled("cpu")
        assert TorchAllocator().thread_state(0).autocast
    assert not TorchAllocator().thread_state(0).autocast
