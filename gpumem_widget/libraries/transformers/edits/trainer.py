"""Edits of a Trainer's arguments."""

import ast
from collections.abc import Iterator

from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.cells.edits import Change
from gpumem_widget.fixes.cells.failing import running_object
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.nodes import Function, callee, names_in
from gpumem_widget.fixes.cells.origins import Place, given_for, making, runs_at, set_argument
from gpumem_widget.fixes.rows.mixing import compares_rows
from gpumem_widget.fixes.rule import Tier, rule
from gpumem_widget.fixes.sizes import batch_returns, choose_batch, state_is_large, step_is_large
from gpumem_widget.libraries.transformers.facts import PretrainedFacts, TrainerFacts
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.report import Effect, Remedy
from gpumem_widget.model.units import size

TRAINER = "transformers.Trainer"
_ARGUMENTS = "transformers.TrainingArguments"


def with_arguments(
    case: Case, trainer: TrainerFacts, **values: tuple[int | str, int | None]
) -> Change:
    """Return the change that gives the Trainer other arguments, each as (new, old)."""
    program, change = case.program, case.editing.change()
    _, made = running_object(program, TRAINER)
    if (given := given_for(program, made, "args", 1)) is None:
        raise Unsure
    call, arguments = making(program, given.node, given.calls)
    if callee(call).startswith("set_"):  # those methods have other names for the arguments
        raise Unsure
    for name, (new, old) in values.items():
        if later := _assigned_since(program, call, name):
            change.replace(later, str(new))
            change.rebuilt += [*runs_at(program, arguments), *runs_at(program, Place(later))]
        # A Trainer reads its batch's size as it is made.
        if not later or program.order(later) > program.order(made.node):
            set_argument(change, arguments, name, new, None if later else old)
    if trainer.training or not lasts(case, trainer):
        change.rebuilt += runs_at(program, made)
    else:  # a new Trainer would lose the log of its training
        change.settled += [*change.edited, *change.rebuilt]
        change.first += [f"{trainer.name}.args.{name} = {new}" for name, (new, _) in values.items()]
    return change


def _assigned_since(program: Flow, call: ast.Call, name: str) -> ast.expr | None:
    """Return what a line has given one of the arguments since a call made them."""
    lines = (node for node in program.current(name) if isinstance(node, ast.Assign))
    own = [
        line.value
        for line in lines
        if isinstance(target := line.targets[0], ast.Attribute) and target.attr == name
        if program.is_a(target.value, _ARGUMENTS) and program.order(line) > program.order(call)
    ]
    return max(own, key=program.order, default=None)


def lasts(case: Case, trainer: TrainerFacts) -> bool:
    """Whether a second run of the failed cell would use the same Trainer."""
    return trainer.name is not None and not case.program.made_afresh(trainer.name.root)


def _own_loss(program: Flow) -> Function | None:
    running = (program.values.get(frame.receiver or 0) for frame in program.notebook.frames)
    return next(filter(None, (program.method(value, "compute_loss") for value in running)), None)


def _loss_compares_rows(case: Case, trainer: TrainerFacts) -> bool:
    program, own = case.program, _own_loss(case.program)
    return compares_rows(program.reach(own.body)) if own else trainer.own_loss and trainer.group < 2


def _average_own_loss(change: Change, trainer: TrainerFacts) -> str:
    """Trainer adds up the losses of an update's batches, if it counts on them to be divided."""
    own = _own_loss(change.program)
    if own is None or not trainer.sums_losses:
        return ""
    passed_on = {"num_items_in_batch", getattr(own.args.kwarg, "arg", "")}
    if names_in(own.body) & passed_on:
        return ""
    first = own.body[bool(ast.get_docstring(own))]
    change.insert_before(first, f"{own.args.args[0].arg}.model_accepts_loss_kwargs = False")
    return " Your `compute_loss` gives a mean, so Trainer is told to average it over those batches."


def _evaluation_batch_beside(case: Case, trainer: TrainerFacts, batch: int) -> int:
    """Return a training batch that fits, if a larger evaluation batch is to come, or else 0."""
    scheduled = any(map(case.program.mentioning, ("eval_strategy", "evaluation_strategy")))
    comes = scheduled or case.program.calls(case.program.running, "evaluate", "predict")
    return batch if comes and trainer.eval_batch > batch and batch % trainer.group == 0 else 0


@rule("transformers.edit-train-batch", tier=Tier.LIBRARY, replaces=("transformers.train-batch",))
def training_batch(case: Case, trainer: TrainerFacts) -> Iterator[Remedy]:
    old, steps = trainer.train_batch, trainer.accumulation
    if not (trainer.training and old > 1 and step_is_large(case)) or trainer.evaluating:
        return
    new, outlook = choose_batch(case, old, divides=True, accumulate=True)
    more = steps * old // new
    values = {
        "per_device_train_batch_size": (new, old),
        "gradient_accumulation_steps": (more, steps),
    }
    if evaluated := _evaluation_batch_beside(case, trainer, new):
        values["per_device_eval_batch_size"] = evaluated, trainer.eval_batch
    change = with_arguments(case, trainer, **values)
    text = (
        f"Lower `per_device_train_batch_size` from {old:,} to {new:,}, and raise"
        f" `gradient_accumulation_steps` from {steps} to {more:,}: each update still has"
        f" {old * steps:,} rows."
    )
    text += f" Evaluation gets batches of {evaluated:,}, so that it fits too." * bool(evaluated)
    text += _average_own_loss(change, trainer)
    effect = Effect.CLOSE
    if _loss_compares_rows(case, trainer):
        text += f" A loss that compares rows with each other then sees only {new:,} at a time."
        effect = Effect.DIFFERENT
    yield case.option(
        text,
        change,
        effect,
        outlook,
        {"batch": new, "accumulate": True},
        returns=batch_returns(case, old, new),
    )


@rule("transformers.edit-eval-batch", tier=Tier.LIBRARY, replaces=("transformers.eval-batch",))
def evaluation_batch(case: Case, trainer: TrainerFacts) -> Iterator[Remedy]:
    old = trainer.eval_batch
    if not (trainer.evaluating and old > trainer.group and step_is_large(case)):
        return
    new, outlook = choose_batch(case, old, divides=trainer.group > 1, group=trainer.group)
    change = with_arguments(case, trainer, per_device_eval_batch_size=(new, old))
    text = (
        f"It was evaluation that failed. Lower `per_device_eval_batch_size` from {old:,} to"
        f" {new:,}."
    )
    yield case.option(
        text, change, Effect.CLOSE, outlook, {"batch": new}, returns=batch_returns(case, old, new)
    )


@rule(
    "transformers.edit-trainer-checkpointing",
    tier=Tier.SLOWER,
    replaces=("transformers.checkpointing",),
)
def checkpointing(case: Case, trainer: TrainerFacts, model: PretrainedFacts) -> Iterator[Remedy]:
    if case.trains and step_is_large(case) and model.can_checkpoint and not model.checkpointing:
        settings = '{"use_reentrant": False}'
        change = with_arguments(
            case,
            trainer,
            gradient_checkpointing=("True", None),
            gradient_checkpointing_kwargs=(settings, None),
        )
        text = (
            "Set `gradient_checkpointing=True`: each layer then keeps only its input, for about a"
            " third more time."
        )
        yield case.lever(text, change, Effect.SAME, checkpointing=True)


@rule("transformers.edit-bf16", tier=Tier.COSTLY, replaces=("transformers.autocast",))
def mixed_precision(case: Case, trainer: TrainerFacts) -> Iterator[Remedy]:
    off = not trainer.mixed and case.activity.model.dtype == "float32"
    if trainer.training and off and step_is_large(case):
        name = "bf16" if case.half == "bfloat16" else "fp16"
        text = f"Set `{name}=True`: most activations then take 2 bytes in place of 4."
        yield case.lever(
            text,
            with_arguments(case, trainer, **{name: ("True", None)}),
            Effect.CLOSE,
            precision=name,
        )


@rule("transformers.edit-optimizer", tier=Tier.COSTLY, replaces=("transformers.optimizer",))
def lighter_optimizer(case: Case, trainer: TrainerFacts) -> Iterator[Remedy]:
    _, made = running_object(case.program, TRAINER)
    if (
        case.trains
        and trainer.optim.startswith("adamw_torch")
        and state_is_large(case, 2)
        and not given_for(case.program, made, "optimizers")
    ):
        state = 2 * case.activity.model.trainable_bytes
        text = (
            f'Change `optim` from "{trainer.optim}" to "adafactor". AdamW keeps {size(state)} of'
            " state, and Adafactor almost none."
        )
        change = with_arguments(case, trainer, optim=('"adafactor"', None))
        yield case.lever(text, change, Effect.DIFFERENT, optimizer="adafactor")
