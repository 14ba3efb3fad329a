"""From a change to a remedy's edits, and the code that does the same to the running kernel."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from gpumem_widget.fixes.cells.edits import Change
from gpumem_widget.fixes.cells.flow import Flow
from gpumem_widget.fixes.cells.gradients import gradient_calls
from gpumem_widget.fixes.cells.indirect import unseen_reads, ways_read
from gpumem_widget.fixes.cells.nodes import callee, header, names_in, receiver, within
from gpumem_widget.fixes.cells.program import Step
from gpumem_widget.fixes.cells.replay import Replay
from gpumem_widget.fixes.cells.resets import Resets, resets
from gpumem_widget.fixes.cells.text import runnable
from gpumem_widget.model.activity import Phase
from gpumem_widget.model.errors import Unsure
from gpumem_widget.model.facts import Facts, OptimizerFacts
from gpumem_widget.model.holders import Kind, Role
from gpumem_widget.model.notebook import Notebook, Sort, Value
from gpumem_widget.model.paths import Path
from gpumem_widget.model.report import FREE, Effect, Failure, Remedy
from gpumem_widget.model.units import listed


@dataclass(frozen=True)
class Option:
    """A change to the step that may be combined with others. `setup` is how to rehearse it."""

    words: str
    change: Change
    effect: Effect
    setup: Mapping[str, object]


@dataclass
class Editor:
    """Writes the remedies of one failure in a notebook."""

    failure: Failure
    notebook: Notebook
    known: Facts
    """What is true of the libraries' classes."""
    options: list[Option] = field(default_factory=list)
    readings: dict[object, Any] = field(default_factory=dict)
    """What several rules ask of the notebook, under the function that works it out."""

    @cached_property
    def program(self) -> Flow:
        return Flow(self.notebook, self.failure.activity.rows)

    def change(self) -> Change:
        return Change(self.program)

    @cached_property
    def takes_a_gradient(self) -> bool:
        """Whether a gradient is taken of what the failing statement works out."""
        with suppress(Unsure):
            calls = within(header(self.program.outer_steps[-1].statement), ast.Call)
            return bool(gradient_calls(self.program, calls))
        return False

    def offer(
        self, words: str, change: Change, effect: Effect, setup: Mapping[str, object]
    ) -> None:
        """Note a change that may be combined with others."""
        self.options.append(Option(words, change, effect, setup))

    def before_a_rerun(
        self, remedy: Remedy, steps: Sequence[str], delete: Sequence[Path]
    ) -> Remedy:
        """Return a remedy that changes only the running kernel."""
        return self.written(remedy, Change(self.program, first=list(steps)), delete)

    def before_the_failure(self, name: Path, *lines: str, step: Step | None = None) -> Change:
        """Return the change that runs some lines on a variable, or on a local of one `step`."""
        program, change = self.program, self.change()
        step = step or program.steps[0]
        binders = program.binders(step.function or program.failed.tree).get(name.root, [])
        around = program.enclosing(step.statement)[::-1]
        outside = (s for s in around if not any(program.contains(s, node) for node in binders))
        if (statement := next(outside, None)) is None:
            raise Unsure
        change.insert_before(statement, *lines)
        return change

    def reaching(self, value: Value | None) -> tuple[Path, Step]:
        """Return the way to a value from the outermost level of the failed call that has one."""
        program = self.program
        if value is None:
            raise Unsure
        if value.key in program.paths:
            return program.paths[value.key][0], program.steps[0]
        for step in program.outer_steps:
            if ways := program.ways_from(step.frame.locals).get(value.key):
                return ways[0], step
        raise Unsure

    @cached_property
    def _earlier_reads(self) -> list[ast.Name]:
        """The reads of earlier cells' variables that the failed cell may lead to."""
        program = self.program
        names = (n for n in within(program.running, ast.Name) if n.id in program.inherited)
        unseen = filter(self._comes_first, unseen_reads(program, program.running))
        return [*(n for n in names if program.is_read(n) and program.is_global(n)), *unseen]

    def _comes_first(self, unseen: ast.Name) -> bool:
        """Whether an unseen read may run before the failed cell has bound its variable."""
        program, body = self.program, self.program.failed.tree.body
        if not program.made_afresh(unseen.id):
            return True
        first = min(program.binders(program.failed.tree)[unseen.id], key=program.order)
        return unseen in unseen_reads(program, [*body[: body.index(program.top(first)) + 1]])

    def reads(self, path: Path) -> bool:
        """Whether the failed cell may read what an earlier one left, however indirectly."""
        if not path.links:
            return any(name.id == path.root for name in self._earlier_reads)
        # Taking an item out of a list moves those after it.
        taken = Path(path.root, path.links[: -1 if type(path.links[-1].key) is int else None])
        ways = (way for name in self._earlier_reads for way in ways_read(self.program, name))
        return any(taken.within(way) or way.within(taken) for way in ways)

    @cached_property
    def undone(self) -> Resets:
        """What every remedy's code first puts back."""
        return resets(self.program, self.known)

    def written(self, remedy: Remedy, change: Change, delete: Sequence[Path] = ()) -> Remedy:
        """Return the remedy with its edits and its code."""
        program, undone, edits = self.program, self.undone, change.edits()
        replay = Replay(change, undone.definitions)
        own = [edit for edit in edits if edit.cell == program.failed.number]
        leftovers = [name for name in self._leftovers(replay) if Path(name) not in delete]
        lines = [
            *undone.lines,
            *[f"del {', '.join(map(str, delete))}"] * bool(delete),
            *[" = ".join([*leftovers, "None"])] * bool(leftovers),
            *self._gradients(leftovers),
            *self._half_made_state(leftovers),
            FREE,
            *(change.preamble if len(edits) > len(own) or not own or change.first else ()),
            *dict.fromkeys(change.first),
            *map(change.new_text, replay.statements),
            *replay.adoptions(),
            *change.last,
            *(f"\n{runnable(edit.after)}" for edit in own),
        ]
        text = " ".join([remedy.text, *self._notes(leftovers)])
        return replace(remedy, text=text, code="\n".join(lines), edits=edits, rerun=not own)

    def _leftovers(self, replay: Replay) -> list[str]:
        """Return the variables that hold memory for the failed run, and that will be bound anew."""
        program, holdings = self.program, self.failure.holdings
        holders = [h for h in (holdings.holders if holdings else ()) if h.kind is Kind.VARIABLE]
        holding = {path.root for h in holders for path in (h.path, *(p for p, _ in h.aliases))}
        bound = {
            s.path.root for s in self.notebook.started or () if s.replaced and not s.path.links
        }
        read = program.variables_read(replay.statements[:1])
        built = {
            n
            for n in replay.remade - read
            if not any(
                n in program.variables_read([s]) and n in program.bound_by(s)
                for s in replay.statements
            )
        }
        names = {name for name in bound if program.made_afresh(name)} | built
        return sorted(name for name in names & holding if Path(name).typeable)

    @cached_property
    def _trains(self) -> bool:
        program = self.program
        # A sampler's schedule has a `step` too.
        updates = ["step"] * bool(program.calls(program.running, "backward"))
        calls = program.calls(program.running, *updates, "fit", "train")
        return any(
            callee(c) != "train" or not program.is_sort(receiver(c), Sort.MODULE) for c in calls
        )

    def _gradients(self, leftovers: Sequence[str]) -> Iterator[str]:
        """Half a backward pass, or half an accumulation, must not reach the next update."""
        name, holdings = self.failure.activity.model.name, self.failure.holdings
        has = holdings and any(Role.GRADIENTS in holder.roles for holder in holdings.holders)
        lasts = name and name.root not in leftovers and not self.program.made_afresh(name.root)
        if has and lasts and (self._trains or self.failure.activity.phase is Phase.BACKWARD):
            yield f"{name}.zero_grad()"

    def _half_made_state(self, leftovers: Sequence[str]) -> Iterator[str]:
        program, facts = self.program, self.failure.activity.facts.get(OptimizerFacts)
        ways = (
            program.paths.get(self.notebook.optimizer or 0, []) if facts and facts.half_made else []
        )
        for way in [w for w in ways if w.root not in leftovers and not program.made_afresh(w.root)][
            :1
        ]:
            state = program.fresh("state")
            yield f"for {state} in {way}.state.values():"
            yield f'    if not {state}.get("step"):\n        {state}.clear()'

    def _lasts(self, model: Path, leftovers: Sequence[str]) -> bool:
        """Whether a second run has the same model, by its name or out of an earlier container."""
        program = self.program
        taker = program.statement(binder) if (binder := program.variable(model.root)) else None
        source = getattr(taker, "iter", getattr(taker, "value", None))
        while callee(source) in ("to", "cuda"):
            source = receiver(source)
        picks = source and (isinstance(taker, ast.For) or isinstance(source, ast.Subscript))
        roots = {
            name
            for name in (names_in(source) if source and picks else ())
            if (value := program.at(Path(name))) and not self.undone.cover(Path(name))
            if program.has_a_model(value)
        }
        return any(not program.made_afresh(n) and n not in leftovers for n in {model.root, *roots})

    def _notes(self, leftovers: Sequence[str]) -> Iterator[str]:
        program, activity = self.program, self.failure.activity
        if paths := self.undone.paths:
            yield f"The code first undoes what the failed run did to {listed(paths)}."
        if left := dict.fromkeys([*map(str, self.undone.left), *self.undone.unseen]):
            yield f"Whatever the failed run added to {listed(left)} stays there."
        for path in self.undone.advanced:
            yield f"`{path}` goes on from where the failed run left it."
        name, optimizer = (
            activity.model.name,
            activity.facts.get(OptimizerFacts) or OptimizerFacts(),
        )
        stepped = [value for value in program.values.values() if value.weights.optimized]
        idle = stepped and program.model and not program.model.weights.optimized  # as a teacher is
        learns = activity.model.trainable_bytes and not idle
        if name and learns and self._trains and optimizer.has_stepped is not False:
            if name in self.undone.paths:
                yield "Its training starts over."
            elif self._lasts(name, leftovers):
                yield f"`{name}` keeps its weights, with any updates that the failed run had made."
            elif isinstance(program.variable(name.root), ast.Name):
                yield f"`{name}` is built again, so its training starts over."
