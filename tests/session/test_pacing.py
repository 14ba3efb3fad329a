"""How often the monitor reads."""

from itertools import count

import pytest

import gpumem
from gpumem_widget.model.ledger import HostMemory
from gpumem_widget.model.units import GiB
from gpumem_widget.session.monitor import current
from gpumem_widget.session.pacing import calmed, paced
from gpumem_widget.session.steps import Steps


@pytest.mark.parametrize(("cost", "wait"), [(0, 0.1), (0.0002, 0.1), (0.0004, 0.16), (0.05, 0.2)])
def test_a_slow_host_is_read_less_often_but_at_least_half_as_often(cost, wait):
    assert paced(0.1, [0, 2 * cost]) == pytest.approx(wait)


@pytest.mark.parametrize(
    ("interval", "calm", "wanted", "wait"),
    [(0.1, 2, False, 0.5), (0.1, 60, True, 1), (0.1, 60, False, 2), (5, 60, False, 5)],
)
def test_the_longer_steps_are_calm_the_less_often_they_are_read(interval, calm, wanted, wait):
    assert calmed(interval, calm, wanted=wanted) == wait


@pytest.fixture
def calm(card, monkeypatch):
    """A monitor whose steps have been calm for a minute, and whose rounds the test makes."""
    monitor = current()
    monitor.poller.stop()
    monkeypatch.setattr(Steps, "calm", 60.0)
    monkeypatch.setattr(monitor.ram, "read", lambda: HostMemory(GiB, 12 * GiB))
    next_wait(monitor)
    return monitor


def next_wait(monitor):
    monitor._slow_at = 0.0
    return monitor._tick()


def test_a_calm_run_is_read_every_second_while_it_is_recorded(calm, tmp_path):
    assert next_wait(calm) == 2
    with gpumem.watch(record=str(tmp_path / "run.gpumem")):
        calm.poller.stop()
        assert next_wait(calm) == 1
    assert next_wait(calm) == 2


def test_a_calm_run_is_read_every_second_while_its_dashboard_is_open(calm, run):
    run("%gpumem")
    calm.poller.stop()
    assert next_wait(calm) == 1


def test_a_calm_run_is_read_every_second_while_host_ram_fills(calm, monkeypatch):
    used = count(2 * GiB, GiB)
    monkeypatch.setattr(calm.ram, "read", lambda: HostMemory(next(used), 12 * GiB))
    assert [next_wait(calm), next_wait(calm)] == [1, 1]
