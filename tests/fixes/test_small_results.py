"""Pieces keep only their small results, and make nothing large whole on the way."""

import re

import pytest
import torch

import gpumem
from gpumem_widget.model.units import MiB
from tests.support import playing

NOTEBOOK = """\
# room: 4
# %%
class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Linear(8, 1024)

    def forward(self, x):
        states = self.wide(x).view(len(x), 32, 32)
        return {forward}


def nearest(a):
    scores = a @ a.T
    return scores.argsort(1)[:, :5]


net, a = Tokens().requires_grad_(False), torch.randn(1500, 8)
# %% oom
{work}
"""
WORK = {
    "slice of a sort": ("states", "result = (a @ a.T).argsort(1, descending=True)[:, :5]"),
    "slice in a later line": ("states", "_, order = (a @ a.T).sort(1)\nresult = order[:, :5]"),
    "slice that is returned": ("states", "result = nearest(a)"),
    "first token": ("states", "result = net(a)[:, 0].squeeze()"),
    "first token in the model": ("states[:, 0]", "result = net(a)"),
    "two tokens in the model": ("states[:, 0], states[:, 1]", "b, c = net(a)\nresult = b + c"),
    "identity added": ("states", "d = torch.cdist(a, a)\nd += torch.eye(len(a)) * 99\nresult = d.argmin(1)"),
    "identity as a mask": (
        "states", "s = a @ a.T\ns[torch.eye(len(a), dtype=torch.bool)] = -99\nresult = s.argmax(1)",
    ),
}  # fmt: skip


@pytest.mark.parametrize("kind", WORK)
def test_the_pieces_fit_and_give_the_same(kernel, kind):
    forward, work = WORK[kind]
    notebook = playing.parse(NOTEBOOK.format(forward=forward, work=work))
    remedy = kernel.fail(notebook).remedies[0]
    assert remedy.id.startswith("pieces.")
    kernel.follow(notebook, remedy)
    torch.testing.assert_close(
        kernel.from_the_top(notebook.edited(remedy)), kernel.from_the_top(notebook)
    )


def test_a_rehearsed_piece_leaves_room_for_its_largest_tensor_twice(kernel):
    notebook = playing.read("states_too_large_to_join")
    kernel.run(*notebook.before)
    kernel.fail_in(notebook.failing, 220)
    rows = int(re.search(r"on ([\d,]+) of", gpumem.fix().remedies[0].text)[1].replace(",", ""))
    assert 220 * MiB / 8 < rows * 2048 * 4 < 220 * MiB * 0.4
