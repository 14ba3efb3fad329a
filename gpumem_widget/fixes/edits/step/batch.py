"""A batch that is too large, changed where it was set."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gpumem_widget.fixes.case import Case
from gpumem_widget.fixes.cells.derived import derived
from gpumem_widget.fixes.cells.edits import Change
from gpumem_widget.fixes.cells.failing import failing_call
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.gradients import gradient_calls, module_calls
from gpumem_widget.fixes.cells.live import LOADER, WRAPPERS
from gpumem_widget.fixes.cells.nodes import (
    Function,
    argument,
    arguments,
    callee,
    header,
    last_name,
    names_in,
    receiver,
    within,
)
from gpumem_widget.fixes.cells.origins import (
    Place,
    making,
    number_at,
    origins,
    runs_at,
    set_argument,
    set_number,
    setting_of,
    uses,
)
from gpumem_widget.fixes.cells.source import ADDERS, GRADIENT_CALLS
from gpumem_widget.fixes.edits.step.accumulation import accumulate, outside_the_model
from gpumem_widget.fixes.edits.step.cutting import draws, statistics_words, uneven
from gpumem_widget.fixes.edits.step.figures import batch_figures, effect_on_figures
from gpumem_widget.fixes.edits.stores import How, stores
from gpumem_widget.fixes.rehearsals import Outlook
from gpumem_widget.fixes.rows.mixing import (
    compares_rows,
    is_a_setting,
    mixes_rows,
    stated_rows,
    states_its_rows,
    takes_time_first,
)
from gpumem_widget.fixes.rule import Tier, rule
from gpumem_widget.fixes.sizes import batch_returns, choose_batch, step_is_large
from gpumem_widget.model.activity import Phase
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.facts import Generating, TakesBatch, Unbatched
from gpumem_widget.model.notebook import DRAWS, MIXES_ROWS, NEEDS_TWO_ROWS, Sort
from gpumem_widget.model.report import Effect, Remedy
from gpumem_widget.model.units import listed

MORE_UPDATES = "Each update then has fewer rows, and there are more of them"
_SIZE_KEYWORDS = ("batch_size", "internal_batch_size", "chunk_size", "corpus_chunk_size")
_WITHOUT_A_GRAPH = 2
"""At least this many times the rows of a training step fit when no graph is kept."""
_DEEPEST_GENERATOR = 4
_FILLED = ("ones", "zeros", "full")


@dataclass(frozen=True)
class Batching:
    """Where a batch's size is given, and the loop that goes through the batches."""

    place: Place
    size: int
    rows: int | None = None
    loop: ast.For | None = None
    drops: bool = False
    """Whether a short last batch is left out."""
    collates: bool = False
    """Whether the user's function makes each batch, and so may pad it or scale it as a whole."""
    ends: tuple[ast.expr, ...] = ()
    """Where the size is added to a batch's start, in a loop that steps through the rows."""

    def takes_other_rows(self, new: int) -> bool:
        return self.drops and (not self.rows or self.rows % self.size != self.rows % new)

    def leaves_one_row(self, new: int) -> bool:
        """Whether another size gives a batch of one row, where there was none."""
        lone = (n == 1 or (not self.drops and (self.rows or 0) % n == 1) for n in (self.size, new))
        return [*lone] == [False, True]

    def change(self, program: Flow, new: int, step: Function | None = None) -> Change:
        """Return the change to another size. Where a library loops, it gives `step` each batch."""
        change, turn = Change(program), self.loop or step
        body = program.reach([self.loop] if self.loop else step.body if step else [])
        squeezes = any(len(arguments(c)) == 0 for c in program.calls(body, "squeeze"))
        if self.leaves_one_row(new) and (NEEDS_TWO_ROWS in program.model_layers or squeezes):
            raise Unsure
        set_number(change, self.place, self.size, new, together=(*body, *_labels(program, body)))
        change.rebuilt += runs_at(program, self.place)
        for end in (end for end in self.ends if not _follows(change, end)):
            if not isinstance(end, ast.Constant):
                raise Unsure
            change.replace(end, str(new))
        if not all(_follows(change, n) for n in _copies(program, turn, self.size)):
            raise Unsure
        return change


def _labels(program: Flow, body: list[ast.AST]) -> list[ast.stmt]:
    """Return the statements that make constant tensors for a loop, such as a GAN's labels."""
    binders = filter(None, map(program.variable, program.variables_read(body)))
    made = (program.top(binder) for binder in binders)
    return [s for s in made if any(callee(n) in _FILLED for n in within(header(s), ast.Call))]


def _copies(program: Flow, turn: ast.For | Function | None, size: int) -> list[ast.expr]:
    """Return where the code gives the batch's size again, for a shape, a position or a count."""
    if program.model and states_its_rows(program.files_of(program.model), size):
        raise Unsure  # a file cannot be edited
    forwards = program.forwards(program.model.weights.layers) if program.model else []
    layers: list[ast.AST] = [s for forward in forwards for s in forward.body]
    if turn is None:
        return [*stated_rows(program, layers, size)]
    code = [*program.reach(turn.body), *layers]
    counters = names_in(turn.target) if isinstance(turn, ast.For) else {*program.parameters(turn)}
    products = (n for n in within(turn.body, ast.BinOp) if isinstance(n.op, ast.Mult))
    factors = (side for n in products if names_in(n) & counters for side in (n.left, n.right))
    positions = [n for n in factors if not names_in(n) & counters]
    for product in (n for n in within(program.running, ast.BinOp) if isinstance(n.op, ast.Mult)):
        sides = [product.left, product.right]
        counted = (
            arguments(side)[0] for side in sides if callee(side) == "len" and arguments(side)
        )
        positions += sides * any(program.is_a(node, LOADER) for node in counted)
    # A loss may have been told the size when it was made.
    told = (n for n in within(program.reach(turn.body), ast.Attribute) if "batch" in n.attr)
    positions += (n for n in told if program.is_sort(n.value, Sort.MODULE) and program.in_layer(n))
    return [
        *stated_rows(program, code, size),
        *(n for n in positions if is_a_setting(program, n, size)),
    ]


def _follows(change: Change, node: ast.expr) -> bool:
    """Whether an expression gets the new size by a change."""
    program = change.program
    if program.is_a(getattr(node, "value", None), LOADER):
        return True
    chain = [place.node for place in origins(program, Place(node))]
    kept = any(program.is_sort(getattr(n, "value", None), Sort.MODULE) for n in chain)
    edited = {(program.cell(s.top), s.start) for s in change.splices}
    return not kept and any((program.cell(n), program.cell(n).span(n)[0]) in edited for n in chain)


def of_loader(program: Flow, loader: Place) -> Batching:
    """Return the batching of the loader that an expression stands for."""
    call, place = making(program, loader.node, loader.calls)
    defined = program.binder(call.func) if isinstance(call.func, ast.Name) else None
    if call.args and any(
        getattr(f, "name", "") == "__iter__" for f in getattr(defined, "body", ())
    ):
        with suppress(Unsure):  # the user's own class may only hand on a loader's batches
            return of_loader(program, Place(call.args[0], place.calls))
    given, size = setting_of(program, place, "batch_size", 1)
    if given is None or type(size) is not int or not callee(call).endswith("Loader"):
        raise Unsure
    live = next(
        filter(None, (program.live(p.node) for p in origins(program, loader) if not p.keys)), None
    )
    if live and program.integer_member(live, "batch_size") not in (None, size):
        raise Unsure
    rows = program.size(program.member(live, "dataset")) if live and live.is_a(LOADER) else None
    drops = bool(setting_of(program, place, "drop_last")[1])
    collates = setting_of(program, place, "collate_fn")[0] is not None
    return Batching(given, size, rows, drops=drops, collates=collates)


def _of_loop(program: Flow, source: Place, loop: ast.For | ast.comprehension) -> Batching:
    *_, last = origins(program, source)
    node = last.node
    if not isinstance(node, ast.Call) or last.keys:
        raise Unsure
    if callee(node) in WRAPPERS and node.args and not (callee(node) == "zip" and node.args[1:]):
        return _of_loop(program, Place(node.args[0], last.calls), loop)
    generator = program.called(node)
    loops = [
        n for n in within(generator.body if generator else [], ast.For) if any(within(n, ast.Yield))
    ]
    if len(loops) == 1 and len(last.calls) < _DEEPEST_GENERATOR:
        return _of_loop(program, Place(loops[0].iter, (*last.calls, node)), loops[0])
    stepped = callee(node) in ("range", "trange") and len(node.args) == 3
    if not stepped and callee(node) != "split":
        return of_loader(program, source)
    given = Place(node.args[-1], last.calls)
    rows = (
        program.integer(node.args[1])
        if stepped
        else program.length(receiver(node) if len(node.args) == 1 else node.args[0])
    )
    model = program.model
    # Where time comes first, a slice of the first axis is a stretch of time, and no batch.
    if (size := number_at(program, given)) is None or (model and takes_time_first(program, model)):
        raise Unsure
    return Batching(given, size, rows, ends=_ends(program, given, size, loop) if stepped else ())


def _ends(
    program: Flow, step: Place, size: int, loop: ast.For | ast.comprehension
) -> tuple[ast.expr, ...]:
    """Return where a loop adds its step to its counter. A step that sizes nothing is no batch."""
    own = loop.body if isinstance(loop, ast.For) else [program.parent(loop)]
    code = [node for node in within(program.reach(own), ast.expr) if node is not step.node]
    counters = {*derived(program, program.reads_of(loop.target), lambda n: not last_name(n))}
    sums = (n for n in code if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Add))
    pairs = (pair for n in sums for pair in ((n.left, n.right), (n.right, n.left)))
    added = (other for one, other in pairs if one in counters)
    ends = tuple(n for n in added if number_at(program, Place(n, step.calls)) == size)
    named = (uses(program, p.node) for p in origins(program, step) if last_name(p.node))
    if not ends and {use for found in named for use in found}.isdisjoint(code):
        raise Unsure
    return ends


def failing_batching(case: Case) -> Batching:
    """Return the batching of the innermost loop whose batches the model was given."""
    program = case.program
    seen = {info.shape[0] for info in (*case.activity.batch, *case.activity.operands) if info.shape}
    seen |= {case.activity.rows} - {0}
    for step in reversed(program.outer_steps):
        simple = not hasattr(step.statement, "body")
        inner = list(within(step.statement, ast.comprehension)) if simple else []
        loops = [loop for loop in program.loops(step.statement) if isinstance(loop, ast.For)]
        for loop in list[ast.For | ast.comprehension]([*inner, *loops]):
            try:
                found = _of_loop(program, Place(loop.iter), loop)
            except Unsure:
                continue
            # Rows may have been paired or unfolded on their way, and a last batch may be short.
            matches = not case.activity.batch or any(
                n % found.size == 0 or n == (found.rows or 0) % found.size for n in seen
            )
            if found.size > 1 and (matches or case.facts.has(Unbatched)):
                return replace(found, loop=loop if isinstance(loop, ast.For) else None)
    raise Unsure


def last_batch(case: Case) -> int:
    """Return the rows of the failing loop's short last batch, or 0 if none is known."""
    with suppress(Unsure):
        found = failing_batching(case)
        return rows if (rows := (found.rows or 0) % found.size) > 1 else 0
    return 0


def row_effect(case: Case, code: Iterable[ast.AST] = ()) -> Effect:
    """Return what taking rows a few at a time does to the running model's output, and to code."""
    model = case.program.model
    if model and mixes_rows(case.program, model):
        return Effect.DIFFERENT
    layers = case.program.model_layers & {MIXES_ROWS, DRAWS}
    return Effect.CLOSE if layers or draws(case.program, code) else Effect.SAME


def worst(*effects: Effect) -> Effect:
    """Return the effect of some changes together."""
    return max(effects, key=list(Effect).index)


def resized(case: Case, old: int, *, divides: bool = False, **setup: Any) -> tuple[int, Outlook]:
    """Return a smaller batch for a loader, whose batches the model may see as more rows."""
    rows = case.activity.rows
    if rows <= old or rows % old or case.facts.has(Generating):
        return choose_batch(case, old, divides=divides, **setup)
    new, outlook = choose_batch(case, rows, group=rows // old, **setup)
    return new * old // rows, outlook


@rule("batch.loop", replaces=("step.batch",))
def smaller_batches(case: Case) -> Iterator[Remedy]:
    if not step_is_large(case):
        return
    program, found = case.program, failing_batching(case)
    updates = found.loop is not None and _makes_updates(program, found.loop)
    if found.loop and not updates and _needs_its_size(case, found, found.loop):
        return
    new, outlook = resized(case, found.size, divides=updates, accumulate=updates)
    new = new if updates else uneven(new, found.rows or 0)
    change, effect = found.change(program, new), row_effect(case, getattr(found.loop, "body", ()))
    effect = worst(effect, Effect.CLOSE) if found.collates else effect
    text = f"Use batches of {new:,} in place of {found.size:,}"
    if updates and found.loop:
        steps, words, kept = _updates(case, found, found.loop, new)
        change, text, effect = change + steps, text + words, worst(effect, kept)
    else:
        effect = worst(effect, _effect_on_figures(program, found, new))
    figures = batch_figures(program, found.loop) if found.loop else []
    if names := listed(dict.fromkeys(program.text(store.container) for store in figures)):
        text += f". Each of the smaller batches then adds its own figure to {names}"
    if unread := listed(dict.fromkeys(_unread(program, found.loop))):
        text += f". If {unread} takes a batch's rows together, its results change"
        effect = worst(effect, Effect.CLOSE)
    more, words, other = other_loops(case, new, found.loop or found.place.node, [found.place.node])
    yield case.option(
        f"{text}.{statistics_words(case, new)}{words}",
        change + more,
        worst(effect, other),
        outlook,
        {"batch": new, "accumulate": updates},
        returns=batch_returns(case, found.size, new),
    )


def _makes_updates(program: Flow, loop: ast.For) -> bool:
    """Whether a loop trains, itself or through a file's function that is given the weights."""
    taking = (c for c in program.calls(loop.body, *GRADIENT_CALLS) if program.hidden_gradients(c))
    given = (node for call in taking for node in arguments(call))
    by_a_file = any(program.is_sort(node, Sort.MODULE) for node in given)
    return by_a_file or bool(program.calls(loop.body, "backward"))


def _unread(program: Flow, loop: ast.For | None) -> list[str]:
    """Return the functions in files that a loop gives the model's results to."""
    body = program.reach(loop.body) if loop else []
    layers = [call for call, _ in module_calls(program, body)]
    made = set(derived(program, layers, lambda node: callee(node) == "item"))
    calls = (call for call in within(body, ast.Call) if program.in_a_file(call) is not None)
    given = (call for call in calls if call not in layers and made.intersection(arguments(call)))
    return [program.text(call.func) for call in given if callee(call) not in (*ADDERS, "update")]


def _updates(case: Case, found: Batching, loop: ast.For, new: int) -> tuple[Change, str, Effect]:
    """Return what keeps a training loop's updates as they were, if anything does, and its words."""
    try:
        change, exact = accumulate(case, loop, found.size, found.size // new)
    except Unsure:
        if _is_counted(case.program, loop):
            raise
        words = f". {MORE_UPDATES}"
        compared = compares_rows(outside_the_model(case.program, loop.body))
        words += f". A loss that compares rows then sees only {new:,} at a time" * compared
        return case.editing.change(), words, Effect.DIFFERENT
    words = (
        f", and update once every {found.size // new}, so that an update still has"
        f" {found.size:,} rows"
    )
    if any(store.how is How.TOTAL for store in batch_figures(case.program, loop)):
        return change, words, Effect.DIFFERENT
    whole = found.rows is not None and found.rows % found.size == 0
    return change, words, Effect.SAME if exact and whole else Effect.CLOSE


def _effect_on_figures(program: Flow, found: Batching, new: int) -> Effect:
    """Return what other batches do to the figures of a loop that makes no update."""
    if found.takes_other_rows(new):
        return Effect.DIFFERENT
    return effect_on_figures(program, found.loop) if found.loop else Effect.SAME


def _evaluating_loops(case: Case) -> Iterator[tuple[ast.AST, Batching]]:
    """Yield each loop that gives a loader's batches to the failing model and takes no gradient."""
    program = case.program
    for node in within(program.running, ast.AST):
        if not isinstance(node, ast.For | ast.ListComp):
            continue
        loop = node if isinstance(node, ast.For) else None
        source = node.iter if isinstance(node, ast.For) else node.generators[0].iter
        modules = [module for _, module in module_calls(program, program.reach([node]))]
        if program.model not in modules or program.calls([node], *GRADIENT_CALLS):
            continue
        while callee(source) in ("enumerate", "tqdm") and arguments(source):
            source = arguments(source)[0]
        function = program.function(node)
        for calls in [(site,) for site in program.call_sites(function)] if function else [()]:
            with suppress(Unsure):
                yield node, replace(of_loader(program, Place(source, calls)), loop=loop)


def other_loops(
    case: Case, fitting: int, failed: ast.AST, changed: Sequence[ast.AST]
) -> tuple[Change, str, Effect]:
    """Shrink the batches of the model's other loops, such as validation's, if they would fail too.

    `fitting` rows fit the step that `failed`, for which some code is `changed` already.
    """
    program, change, effect, olds = case.program, case.editing.change(), Effect.SAME, set[int]()
    most = fitting * (_WITHOUT_A_GRAPH if case.trains else 1)
    seen = {*changed}
    for loop, found in _evaluating_loops(case):
        inside = set(within(program.reach([loop]), ast.AST))
        own = not inside.isdisjoint([*changed, failed])
        if own or found.place.node in seen or found.size <= most:
            continue
        seen.add(found.place.node)
        figures = _effect_on_figures(program, found, most) if found.loop else Effect.CLOSE
        needed = found.takes_other_rows(most) or (
            found.loop and _needs_its_size(case, found, found.loop)
        )
        fits = case.rehearsed(batch=found.size, train=False, keep_graph=False).fits
        if not (fits or needed or figures is Effect.DIFFERENT):
            with suppress(Unsure):
                change += found.change(program, most)
                effect = worst(effect, figures)
                olds.add(found.size)
    words = (
        f" Batches of {min(olds, default=0):,} that are scored would fail too, and become {most:,}."
    )
    return change, words * bool(olds), effect


def _is_counted(program: Flow, loop: ast.For) -> bool:
    """Whether the loop may stop after some number of batches, which would then cover less data."""
    return any(isinstance(node, ast.Break | ast.Return) for node in within(loop.body, ast.stmt))


def _counts_on_one_turn(program: Flow, batching: Batching, loop: ast.For) -> bool:
    """Whether a loop has one batch, and gathers nothing or what more might pad unequally."""
    single = batching.rows is not None and batching.rows <= batching.size
    return single and (batching.collates or not any(stores(program, program.reach(loop.body))))


def _needs_its_size(case: Case, batching: Batching, loop: ast.For) -> bool:
    """Whether smaller batches would change what a loop that makes no update does, or not help."""
    program = case.program
    later = case.trains and program.calls(program.running, "backward")
    one_graph = bool(later) and _feeds_backward(program, loop)
    return one_graph or _is_counted(program, loop) or _counts_on_one_turn(program, batching, loop)


def _feeds_backward(program: Flow, loop: ast.For) -> bool:
    """Whether the graphs of all the batches are kept for one backward pass after the loop."""
    return bool(gradient_calls(program, (call for call, _ in module_calls(program, loop.body))))


@rule("batch.argument", tier=Tier.LIBRARY, replaces=("step.batch",))
def library_argument(case: Case) -> Iterator[Remedy]:
    program, change = case.program, case.editing.change()
    step, rows = program.outer_steps[-1], case.activity.rows
    call = failing_call(program, step)
    takes = any(program.is_a(call.func, fact.cls) for fact in case.facts.all(TakesBatch))
    # To a pipeline that makes samples, `batch_size` is how many are wanted.
    samples = case.activity.phase is Phase.GENERATION and not takes
    unseen = step.frame.calls_library or program.in_a_file(call) is not None
    if not (step_is_large(case) and unseen) or samples or callee(call) == "fit":
        return
    name = next((k for k in _SIZE_KEYWORDS if argument(call, k)), "batch_size")
    given = argument(call, name)
    place = step.frame.batch_place
    if given is None and not (takes or (place is not None and len(call.args) <= place)):
        return
    old = (given and number_at(program, Place(given))) or rows or step.frame.batch_size
    if old < 2 or program.live(call.func) is program.model is not None:
        return
    new, outlook = resized(case, min(old, rows or old))
    set_argument(change, Place(call), name, new, old)
    text = f"Pass `{name}={new}`: {min(old, rows or old):,} rows go through at once now."
    effect = row_effect(case)
    if (gradients := program.in_a_file(call)) is not None:
        sizes = (program.size(program.live(node)) or 0 for node in arguments(call))
        if "backward" not in gradients and max(sizes, default=0) <= new:
            return  # with no rows to go through, it may be how many samples are wanted
        effect = worst(effect, Effect.DIFFERENT if gradients else Effect.CLOSE)
        text += f" {MORE_UPDATES}." * bool(gradients)
    yield case.edit(text, change, effect, outlook, returns=batch_returns(case, old, new))
