"""Remedies for memory that something holds and the step does not need."""

from collections.abc import Iterator
from contextlib import suppress

from gpumem_widget.diagnosis.naming import leading_share
from gpumem_widget.diagnosis.wording import named
from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.held import deletable, each_tensor
from gpumem_widget.fixes.rule import Tier, rule
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.holders import Form, Holder, Kind, Role, Use
from gpumem_widget.model.notebook import Sort
from gpumem_widget.model.paths import Path
from gpumem_widget.model.report import Cause, Effect, Remedy
from gpumem_widget.model.units import listed, size

_CLEARABLE = (Form.TENSOR_LIST, Form.TENSOR_DICT, Form.CONTAINER)
_LRU_CACHE = "_lru_cache_wrapper"
_LOSES_WEIGHTS = " This discards its weights: save them first if they are trained."


def _main_holders(case: Case) -> list[Holder]:
    """Return the holders that have a real share of the finding."""
    shares = case.finding.shares
    return [share.holder for share in shares[:4] if 10 * share.bytes >= shares[0].bytes]


@rule("holder.release", Cause.STALE_TRACEBACK, Cause.OUTPUT_HISTORY, Cause.GARBAGE, tier=Tier.FREE)
def release(case: Case) -> Iterator[Remedy]:
    finding = case.finding
    holders = [share.holder for share in finding.shares]
    if finding.cause is not Cause.GARBAGE:
        what = (
            "the earlier error" if finding.cause is Cause.STALE_TRACEBACK else "the output history"
        )
        text = f"Release {what}. No restart is needed."
        yield case.remedy(text, free=True, returns=finding.bytes, frees=holders)
        return
    again = ", and call `gc.collect()` on each turn of the loop" * case.cell.in_loop()
    text = f"Collect the garbage{again}."
    yield case.remedy(text, rerun=not again, free=True, returns=finding.bytes, frees=holders)
    yield case.remedy(
        f"Break the cycle in {named(holders[0])}, with `weakref` for the link that points back, "
        "so that each object is freed as soon as it is dropped."
    )


@rule("workspaces.clear", Cause.WORKSPACES)
def clear_workspaces(case: Case) -> Iterator[Remedy]:
    holder, obstacle = case.finding.shares[0].holder, case.failure.machine.workspaces_in_use
    if obstacle is None:
        yield case.remedy("Clear the workspaces.", free=True, returns=holder.bytes, frees=[holder])
    yield case.remedy(
        "Use fewer threads and streams, such as a small `ThreadPoolExecutor`. The context that "
        "their handles added comes back only with a restart."
        + (f" The workspaces cannot be cleared now: {obstacle}." if obstacle else "")
    )


@rule("model.delete-old", Cause.DUPLICATE_MODEL)
def delete_old_model(case: Case) -> Iterator[Remedy]:
    holders = _main_holders(case)
    # Where the variable itself is about to be replaced, it can go whole.
    whole = {h.path: Path(h.root) for h in holders if case.activity.replaces(h)}
    names = list(dict.fromkeys(whole.get(path, path) for h in holders for path in deletable(h)))
    yield case.remedy(
        f"Delete {named(holders[0])} before building the new one.{_LOSES_WEIGHTS}",
        delete=names,
        effect=Effect.DISCARDS,
        returns=sum(holder.bytes for holder in holders),
        frees=holders,
    )


@rule("graph.drop", Cause.KEPT_GRAPH)
def drop_graph(case: Case) -> Iterator[Remedy]:
    holders = _main_holders(case)
    holder, returns = holders[0], sum(h.graph for h in holders)
    if case.cell.calls("backward", on=holder.name):
        yield case.remedy(
            f"Call `backward()` on each term inside the loop, in place of once on {named(holder)}."
            " The gradients add up to the same, and each graph is freed at once.",
            returns=returns,
        )
        return
    detach = [
        line for h in holders if h.form is not Form.MODULE for line in each_tensor(h, ".detach()")
    ]
    yield case.remedy(
        f"Store `.detach()` or `.item()` of what goes into {named(holder)}, or use "
        "`torch.no_grad()` where no backward pass follows."
        + " The code keeps the values that it has now, without their graphs."
        * bool(detach),
        *detach,
        # Run again unchanged, a loop would only keep as many again.
        rerun=holder.use is Use.IDLE,
        returns=returns,
    )


@rule("variable.clone", Cause.VARIABLE)
def clone_views(case: Case) -> Iterator[Remedy]:
    holder = _main_holders(case)[0]
    if holder.viewed is not None and holder.form is not Form.MODULE:
        clone = []
        with suppress(Unsure):
            clone = [*each_tensor(holder, ".clone()"), *_other_views(case, holder)]
        yield case.remedy(
            f"Keep a `.clone()` of each view in {named(holder)}, which lets its storage go.",
            *clone,
            returns=holder.bytes - holder.viewed,
        )


def _other_views(case: Case, holder: Holder) -> Iterator[str]:
    """Yield code that takes the storage's other names off it, and keeps their values."""
    if not (each_tensor(holder, "") and (names := deletable(holder))):
        raise Unsure
    for path in names[1:]:
        value = case.program.at(path)
        if value is None or value.sort is not Sort.TENSOR:
            raise Unsure
        same = value is case.program.at(holder.path)
        yield f"{path} = {holder.path}" if same else f"{path} = {path}.clone()"


def _grows(case: Case, holder: Holder) -> bool:
    looping = case.cell.in_loop() or holder.kind is Kind.CALL
    models = holder.use is Use.PILED and Role.WEIGHTS in holder.roles
    return models or (holder.form in _CLEARABLE and (looping or holder.use is Use.PILED))


def _in_use(case: Case, holder: Holder) -> bool:
    if case.activity.replaces(holder) or holder.form is Form.OPTIMIZER:
        return False
    named = holder.use is not Use.IDLE and Role.WEIGHTS not in holder.roles
    return named or any(map(case.reads, deletable(holder)))


@rule("variable.keep-less", Cause.VARIABLE)
def keep_less(case: Case) -> Iterator[Remedy]:
    holder, returns = leading_share(case.finding)
    place = case.off_the_card(holder.bytes)
    if _grows(case, holder):
        text = f"Keep only what you need of each item in {named(holder)}, and {place}."
    elif not deletable(holder):
        text = f"Let go of {named(holder)} sooner, or keep it {place}."
    elif _in_use(case, holder) and holder.type_name != _LRU_CACHE:
        text = (
            f"The cell uses {named(holder)}, but the failing step does not need all of it. Keep it"
            f' {place}, and move each part with `.to("cuda")` as it is needed.'
        )
    else:
        return
    others = listed(holder.shared_with[:3])
    yield case.remedy(text + f" It is also held by {others}." * bool(others), returns=returns)


def _idle(case: Case) -> list[Holder]:
    """Return the main holders that the cell can do without, if the largest is one of them."""
    holders = _main_holders(case)
    idle = [h for h in holders if deletable(h) and not (_grows(case, h) or _in_use(case, h))]
    return idle if holders[0] in idle and holders[0].type_name != _LRU_CACHE else []


@rule("variable.drop", Cause.VARIABLE)
def drop_variable(case: Case) -> Iterator[Remedy]:
    holders = _main_holders(case)
    cached = [h for h in holders if h.type_name == _LRU_CACHE and deletable(h)]
    if holders[0] in cached:
        text = f"Empty the cache of {listed(h.path for h in cached)} with `cache_clear()`."
        steps = (f"{h.path}.cache_clear()" for h in cached)
        yield case.remedy(text, *steps, returns=sum(h.bytes for h in cached), frees=cached)
    elif idle := _idle(case):
        names = list(dict.fromkeys(path for holder in idle for path in deletable(holder)))
        text = f"Delete {listed(names)} if you no longer need {'them' if names[1:] else 'it'}."
        yield case.remedy(
            text + _LOSES_WEIGHTS * any(Role.WEIGHTS in h.roles for h in idle),
            delete=names,
            effect=Effect.DISCARDS,
            returns=sum(h.bytes for h in idle),
            frees=idle,
        )


@rule("variable.move", Cause.VARIABLE)
def move_variable(case: Case) -> Iterator[Remedy]:
    for holder in _idle(case)[:1]:
        move, alone = each_tensor(holder, ".cpu()"), holder.use is Use.IDLE and not holder.aliases
        if move and alone and case.host_has_room(holder.bytes):
            room = f"Host RAM has room for its {size(holder.bytes)}."
            text = f"Move {named(holder)} to the CPU. {room}"
            yield case.remedy(text, *move, returns=holder.bytes, frees=[holder])
