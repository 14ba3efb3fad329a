"""Naming a growing container while a cell runs."""

import sys
import threading
from collections import deque
from functools import lru_cache
from types import SimpleNamespace

import torch

from gpumem_widget.probe.heap.piles import grown, piles
from gpumem_widget.probe.scope import Scope


def glance(variables):
    return piles(Scope(dict(variables)), 0, None)


def test_names_what_grows_and_not_a_larger_thing_that_stays():
    log = {"loss": [0.1] * 99, "outputs": [torch.zeros(1000)] * 50}
    variables = {"data": [torch.zeros(9999)] * 99, "log": log, "few": [torch.zeros(9)] * 3}
    before = glance(variables)
    for pile in (log["loss"], log["outputs"], variables["few"]):
        pile.append(pile[-1])
    assert list(map(str, grown(before, glance(variables), 100_000))) == ['log["outputs"]']


def test_a_list_of_scalars_counts_only_if_they_keep_their_graphs():
    loss = torch.ones(9, requires_grad=True).sum()
    variables = {"plain": [loss.detach()] * 3, "run": SimpleNamespace(losses=[{"loss": loss}] * 3)}
    before = glance(variables)
    variables["plain"] *= 2
    variables["run"].losses *= 2
    assert list(map(str, grown(before, glance(variables), 100_000))) == ["run.losses"]


def test_reads_the_limit_of_a_deque_and_of_a_cached_function():
    bounded, unbounded = (lru_cache(limit)(lambda n: torch.zeros(250)) for limit in (8, None))
    for n in range(3):
        bounded(n), unbounded(n)
    found = glance({"a": deque([torch.zeros(250)] * 3, 5), "b": bounded, "c": unbounded})
    assert [(pile.length, pile.bytes, pile.limit) for pile in found.values()] == [
        (3, 3000, 5),
        (3, 3000, 8),
        (3, 3000, None),
    ]


def test_a_function_that_a_profiler_has_stopped_keeps_its_locals():
    def profiler(frame, event, arg):
        if event == "c_call":
            glancer = threading.Thread(target=piles, args=(Scope({}), threading.get_ident(), None))
            glancer.start()
            glancer.join()

    def work():
        kept = [torch.zeros(9)]
        len(kept)
        return kept

    sys.setprofile(profiler)
    try:
        kept = work()
    finally:
        sys.setprofile(None)
    assert len(kept) == 1


def test_a_pile_is_not_judged_by_one_small_item():
    kept = [torch.ones(3000) for _ in range(20)] + [torch.ones(100)]
    true = sum(item.nbytes for item in kept)
    (pile,) = glance({"kept": kept}).values()
    assert 0.9 * true < pile.bytes < 1.1 * true
