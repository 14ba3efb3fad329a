"""Follows which module is at work, and says what the model's tensors and outputs are for."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import torch
from torch import nn

from gpumem_widget.model.holders import Role
from gpumem_widget.model.notebook import CACHE_NAMES
from gpumem_widget.rehearsal.child.blanks import tensors_in
from gpumem_widget.rehearsal.child.step import batches
from gpumem_widget.rehearsal.child.tape import Tape, current

CHECKPOINTED = "checkpointed"
"""In `Tape.seen` once a module has run during backward."""


@cache
def install() -> None:
    """Wrap every module's call. A hook would turn off the fast paths that check for hooks."""
    call = nn.Module._call_impl

    def followed(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        tape = current()
        if not tape.stack and torch._C._current_autograd_node() is not None:
            tape.seen.add(CHECKPOINTED)
        path = tape.names.get(id(self))
        tape.stack.append(tape.module if path is None else path)
        tape.moved()
        batches.note_sequences(tape, self, args)
        try:
            output = call(self, *args, **kwargs)
        except Exception as error:
            vars(error).setdefault("failed_in", tape.stack[-1])
            raise
        finally:
            tape.stack.pop()
            tape.moved()
        if not tape.stack:
            tape.outputs.append(tuple(output.shape) if isinstance(output, torch.Tensor) else None)
            tape.on_output(output)
        return output

    nn.Module._call_impl = followed


def label_weights(tape: Tape, model: nn.Module) -> None:
    """Put the model on the card. Its plain attributes follow when the step first uses them."""
    for path, module in model.named_modules():
        own = [*module._parameters.values(), *module._buffers.values()]
        # A quantised weight carries its scales with it.
        tensors = [t for given in own if given is not None for t in (given, *_carried(given))]
        tape.label(tensors, Role.WEIGHTS, path)


def _carried(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    return tensors_in(vars(tensor), depth=3)


def caches_in(output: object) -> list[object]:
    """Return the KV caches that an output carries."""
    return (
        [output[key] for key in CACHE_NAMES if key in output] if isinstance(output, Mapping) else []
    )


def label_output(tape: Tape, output: object) -> int:
    """Label an output's KV cache. Return the number of its logits' block, or -1."""
    tape.label(tensors_in(caches_in(output)), Role.KV_CACHE)
    logits = output.get("logits") if isinstance(output, Mapping) else None
    if not isinstance(logits, torch.Tensor):
        return -1
    block = tape.block_of(logits)
    block.role = Role.LOGITS
    return block.number


def label_like_logits(tape: Tape, number: int, first: int) -> None:
    """Label the copies and gradients that the loss makes of the logits, from a block on."""
    logits = tape.blocks[number]
    for block in tape.blocks[first:]:
        alike = block.width == logits.width and 3 * block.size > logits.size
        nearby = block.module.count(".") <= logits.module.count(".") + 1
        if alike and nearby and block.role is Role.ACTIVATIONS:
            block.role = Role.LOGITS
