"""Which code runs with which, and which reads see which assignment."""

import ast
from collections.abc import Iterable
from functools import cached_property

from gpumem_widget.fixes.cells.files import as_notebook
from gpumem_widget.fixes.cells.live import LOADER, LiveProgram
from gpumem_widget.fixes.cells.nodes import (
    Comprehension,
    Definition,
    Function,
    Loop,
    callee,
    header,
    is_load,
    last_name,
    receiver,
    within,
)
from gpumem_widget.fixes.cells.source import ADDERS, GRADIENT_CALLS, MAPPERS, path_of
from gpumem_widget.model.notebook import ITSELF, LayerFile, Notebook, Sort, Value

HOOK_TABLES = {
    "register_forward_hook": "_forward_hooks",
    "register_forward_pre_hook": "_forward_pre_hooks",
    "register_full_backward_hook": "_backward_hooks",
}
"""The methods that register a module's hooks, and where it keeps them."""
_PLAIN_BASES = ("__main__", "torch", "typing", "builtins", "abc", "collections")
_DATA = (Sort.TENSOR, Sort.LIST, Sort.DICT)


class Flow(LiveProgram):
    """A program, with the calls between its functions and the flow of its values."""

    def __init__(self, notebook: Notebook, rows: int = 0) -> None:
        super().__init__(notebook, rows)
        self._reached: dict[ast.AST, list[Function]] = {}
        self._called: dict[ast.Call, Function | None] = {}
        self._in_files: dict[ast.Call, frozenset[str] | None] = {}
        self._stored: dict[ast.Call, list[ast.AST]] = {}
        self._methods: dict[str, list[Function]] = {}
        self._files: dict[LayerFile, Flow] = {}

    def homes(self, module: Value) -> list[tuple["Flow", Value]]:
        """Return each program that may have a module's layers, with the module as it is there."""
        return [(self, module), *self.files_of(module)]

    def files_of(self, module: Value) -> list[tuple["Flow", Value]]:
        """Return the programs of the files that have a module's layers, with the module there.

        A file's nodes can be asked about only in its own program, and are never edited.
        """
        files = [f for f in self.notebook.files if f.classes & module.weights.layers]
        return [(program, program.values[module.key]) for program in map(self._file, files)]

    def _file(self, file: LayerFile) -> "Flow":
        if file not in self._files:
            program = self._files[file] = Flow(as_notebook(self.notebook, file), self.rows)
            program._files = self._files  # one file's layers may contain another's
        return self._files[file]

    def called(self, call: ast.Call) -> Function | None:
        """Return the user's function that a call runs."""
        if call not in self._called:
            self._called[call] = self._resolve(call)
        return self._called[call]

    def _resolve(self, call: ast.Call) -> Function | None:
        target = self.live(call.func)
        if target is not None and target.sort is not Sort.CODE:
            return self.method(target, "__call__") or self.method(target, "forward")
        if isinstance(call.func, ast.Attribute):
            owner = self.live(call.func.value)
            return (
                self.method(owner, call.func.attr) if owner else self._only_method(call.func.attr)
            )
        defined = self.binder(call.func) if isinstance(call.func, ast.Name) else None
        if isinstance(defined, ast.ClassDef):
            return next(
                (f for f in defined.body if isinstance(f, Function) and f.name == "__init__"), None
            )
        return defined if isinstance(defined, Function) else None

    def _only_method(self, name: str) -> Function | None:
        """Return the one method of that name, for a call on something whose class is unknown."""
        if name not in self._methods:
            named = [n for n in self.current(name) if isinstance(n, Function) and n.name == name]
            classes = [(f, cls) for f in named if isinstance(cls := self.parent(f), ast.ClassDef)]
            self._methods[name] = [f for f, cls in classes if self.variable(cls.name) is cls]
        current = self._methods[name]
        return current[0] if len(current) == 1 and name not in (*ADDERS, "__init__") else None

    def _reaches(self, node: ast.AST) -> list[Function]:
        """Return the functions that some code runs, or hands to other code."""
        if node not in self._reached:
            found: list[ast.AST | None] = []
            for inner in within(node, ast.expr):
                if isinstance(inner, ast.Call):
                    found.append(self.called(inner))
                elif isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load):
                    found += self._handed_over(inner)
            self._reached[node] = [f for f in dict.fromkeys(found) if isinstance(f, Function)]
        return self._reached[node]

    def _handed_over(self, name: ast.Name) -> list[ast.AST | None]:
        value = self.live(name)
        if value is None or value.sort is Sort.CODE:
            return [self.binder(name)]
        if value.is_a(LOADER):
            return [self.method(self.member(value, "dataset"), "__getitem__")]
        made = None if value.is_users else self.binder(name)
        if isinstance(made, ast.Name) and (callbacks := self._callbacks(self.statement(made))):
            return callbacks
        wrapping = ast.keyword | ast.List | ast.Tuple
        call = next(node for node in self.ancestors(name) if not isinstance(node, wrapping))
        # A library that is given an object of its own kind may call any of its methods.
        to_library = isinstance(call, ast.Call) and call.func is not name and not self.called(call)
        framework = any(c.partition(".")[0] not in _PLAIN_BASES for c in value.classes)
        methods = (f for cls in self.classes(value) for f in cls.body)
        return (
            [f for f in methods if getattr(f, "name", "") != "__init__"]
            if to_library and framework
            else []
        )

    def _callbacks(self, making: ast.stmt) -> list[ast.AST | None]:
        """Return the methods of the user's classes that a statement passes as `callbacks`."""
        given = (k.value for k in within(header(making), ast.keyword) if k.arg == "callbacks")
        names = [(name, self.live(name)) for name in within(given, ast.Name)]
        objects = (inner for _, one in names if one for _, inner in self.inside(one, 1))
        classes = [*(c for one in objects for c in self.classes(one))]
        classes += (c for name, _ in names if isinstance(c := self.binder(name), ast.ClassDef))
        return [f for cls in classes for f in cls.body if getattr(f, "name", "") != "__init__"]

    def reach(self, code: Iterable[ast.AST]) -> list[ast.AST]:
        """Return some code, and the statements of every function that it may run."""
        found, seen = list(code), set[Function]()
        for node in found:
            for function in self._reaches(node):
                if function not in seen:
                    seen.add(function)
                    found += function.body
        return found

    @cached_property
    def running(self) -> list[ast.AST]:
        """The failed cell, and the statements of every function that it may run."""
        return list(dict.fromkeys(self.reach([*self.failed.tree.body, *self._on_stack])))

    @cached_property
    def running_modules(self) -> list[Value]:
        """The model that was running, and whatever else the running code calls."""
        calls = within(self.running, ast.Call)
        called = filter(None, [self.model, *(self.live(call.func) for call in calls)])
        return list({value.key: value for value in called}.values())

    @cached_property
    def running_layers(self) -> list[ast.AST]:
        """The running code, with the methods of the user's layers and the hooks on them."""
        layers = {name for module in self.running_modules for name in module.weights.layers}
        forwards = [s for forward in self.forwards(sorted(layers)) for s in forward.body]
        return list(dict.fromkeys([*self.running, *self.reach([*forwards, *self.hook_code])]))

    def forwards(self, layers: Iterable[str]) -> list[Function]:
        """Return the `forward` of each of the user's own classes among some layers."""
        methods = (f for cls in self.defined(layers) for f in cls.body)
        return [f for f in methods if isinstance(f, Function) and f.name == "forward"]

    def in_layer(self, node: ast.AST) -> bool:
        """Whether some code is in a module's `forward`."""
        return getattr(self.function(node), "name", "") == "forward"

    @cached_property
    def hooks(self) -> list[tuple[ast.Call, Function | ast.Lambda]]:
        """Each call that registers a module's hook, with the hook."""
        calls = (n for word in HOOK_TABLES for n in self.current(word) if isinstance(n, ast.Call))
        found = [(c, self._hook(c.args[0])) for c in calls if callee(c) in HOOK_TABLES and c.args]
        return [(call, hook) for call, hook in dict(found).items() if hook]

    @property
    def hook_code(self) -> list[ast.AST]:
        """The bodies of all the hooks."""
        bodies = (hook.body for _, hook in self.hooks)
        return [node for body in bodies for node in (body if isinstance(body, list) else [body])]

    def in_hook(self, node: ast.AST) -> bool:
        return any(self.contains(hook, node) for _, hook in self.hooks)

    def _hook(self, node: ast.expr) -> Function | ast.Lambda | None:
        match node:
            case ast.Lambda():
                return node
            case ast.Name() if isinstance(defined := self.binder(node), Function):
                return defined
            case ast.Name():
                return self.method(self.live(node), "__call__")
            case ast.Attribute(attr=name):
                return self._only_method(name)
            case ast.Call(args=[first, *_]) if callee(node) == "partial":
                return self._hook(first)
            case ast.Call() if maker := self.called(node):
                return next((s for s in maker.body if isinstance(s, Function)), None)
        return None

    def calls(self, code: Iterable[ast.AST], *names: str) -> list[ast.Call]:
        """Return the calls of some names in code, and in the functions that it may run."""
        found = within(dict.fromkeys(self.reach(code)), ast.Call)
        gradients = set(names).intersection(GRADIENT_CALLS)  # all that is known of a file
        return [
            call
            for call in found
            if callee(call) in names or (gradients and gradients & self.hidden_gradients(call))
        ]

    def hidden_gradients(self, call: ast.Call) -> frozenset[str]:
        """Return the gradient calls that a call makes in a file or a stored function."""
        if not (code := self.stored_code(call)):
            return self.in_a_file(call) or frozenset()
        own = code[0].name if isinstance(code[0], ast.alias) else last_name(code[0])
        names = {own, *map(callee, within(code, ast.Call))}.intersection(GRADIENT_CALLS)
        return frozenset(names.union(self.in_a_file(call) or ()))

    @cached_property
    def stored_gradient_calls(self) -> dict[ast.Call, set[str]]:
        """The running calls of stored functions that take a gradient, with what each reads."""
        calls = filter(self.stored_code, within(self.running, ast.Call))
        taking = filter(self.hidden_gradients, calls)
        return {call: self.variables_read(self.stored_code(call)) for call in taking}

    def stored_code(self, call: ast.Call) -> list[ast.AST]:
        """Return the code behind a call of a second name, a lambda, a closure or a `partial`."""
        if call not in self._stored:
            made = self.reach(filter(None, [self._stored_as(call)]))
            inner = (
                s for function in made if isinstance(function, Function) for s in function.body
            )
            self._stored[call] = self.reach([*made, *inner])
        return self._stored[call]

    def _stored_as(self, call: ast.Call) -> ast.AST | None:
        """Return the import or the assigned value that a call's function is from."""
        if not path_of(call.func) or self.called(call):
            return None
        root, target = next(within(call.func, ast.Name)), self.live(call.func)
        is_code = target and (target.sort is Sort.CODE or target.is_a("functools.partial"))
        if not is_code and (target or root is not call.func):
            return None
        if not isinstance(binder := self.binder(root), ast.Name):
            return binder if isinstance(binder, ast.alias) and root is call.func else None
        value = getattr(self.statement(binder), "value", None)
        # A call that is yet to run may train a model, which is not then behind the model's calls.
        return value if target or not isinstance(value, ast.Call) else None

    def in_a_file(self, call: ast.Call) -> frozenset[str] | None:
        """If a call runs a file of the user's, return the gradient calls that it may make."""
        if call not in self._in_files:
            target, owner = self.live(call.func), self.live(receiver(call))
            own, offered = (value.in_files if value else {} for value in (target, owner))
            self._in_files[call] = own.get(ITSELF, own.get("forward", offered.get(callee(call))))
        return self._in_files[call]

    def variables_read(self, code: Iterable[ast.AST]) -> set[str]:
        """Return the notebook's variables that some code may read."""
        names = within(self.reach(code), ast.Name)
        return {n.id for n in names if self.is_read(n) and self.is_global(n)}

    def is_read(self, name: ast.Name) -> bool:
        return isinstance(name.ctx, ast.Load) or isinstance(self.parent(name), ast.AugAssign)

    @cached_property
    def inherited(self) -> set[str]:
        """The variables that the failed cell may read before it has bound them."""
        bound, needed = set[str](), set[str]()
        for statement in within(self.failed.tree.body, ast.stmt):
            code = header(statement) + [*self._on_stack] * (statement is self.steps[0].statement)
            needed |= self.variables_read(code) - bound
            bound |= self.bound_by(header(statement))
        return needed

    def made_afresh(self, name: str) -> bool:
        """Whether the failed cell binds a variable before it reads it."""
        return name in self.binders(self.failed.tree) and name not in self.inherited

    def call_sites(self, function: Function) -> list[ast.Call]:
        """Return the calls of a function in the code that the failed cell may run."""
        return [call for call in within(self.running, ast.Call) if self.called(call) is function]

    def results_of(self, function: Function) -> list[ast.Call]:
        """Return the calls that give a function's results: its own, and those such as `map`."""
        mapping = (call for call in within(self.running, ast.Call) if callee(call) in MAPPERS)
        given = [call for call in mapping if function.name in map(last_name, call.args)]
        return [*self.call_sites(function), *given]

    def implicit_calls(self, method: Function) -> list[ast.expr]:
        """Return where the failed cell may read a property, or go through an object's items."""
        if _is_a_property(method):
            named = within(self.running, ast.Attribute)
            return [node for node in named if node.attr == method.name and is_load(node)]
        owners = self.instances(self.parent(method)) if method.name == "__iter__" else []
        loops = (getattr(node, "iter", None) for node in within(self.running, ast.AST) if owners)
        return [items for items in loops if items and self.live(items) in owners]

    def repeats(self, node: ast.AST, seen: frozenset[Function] = frozenset()) -> bool:
        """Whether a loop, here or in a caller, or else a library, runs some code again."""
        function = self.function(node)
        around = (n for n in self.ancestors(node) if isinstance(n, Comprehension))
        if self.loops(node) or any(not self.contains(n.generators[0].iter, node) for n in around):
            return True
        if self.in_hook(node):
            return True
        if function is None or function in seen:
            return False
        sites = self.call_sites(function)
        return not sites or any(self.repeats(site, seen | {function}) for site in sites)

    def readers(self, statement: ast.stmt, name: str) -> list[ast.Name]:
        """Return the later reads of what a statement has left in a name."""
        found: list[ast.Name] = []
        if isinstance(statement, Loop | ast.With) and self._read_until_bound(
            statement.body, name, found
        ):
            return found
        for outer in self.enclosing(statement):
            block, parent = self.block(outer), self.parent(outer)
            if self._read_until_bound(block[block.index(outer) + 1 :], name, found):
                break
            if isinstance(parent, Loop) and name not in self.bound_by(header(parent)):
                self._read_until_bound(block[: block.index(outer) + 1], name, found)
        return list(dict.fromkeys(found))

    def parameter_reads(self, function: Function, name: str) -> list[ast.Name]:
        """Return the reads of what a function was given."""
        found: list[ast.Name] = []
        self._read_until_bound(function.body, name, found)
        return found

    def _read_until_bound(
        self, block: Iterable[ast.stmt], name: str, found: list[ast.Name]
    ) -> bool:
        for statement in block:
            scope = self.function(statement)
            code = self.reach(header(statement)) if scope is None else header(statement)
            if isinstance(statement, Function):  # a closure may read it whenever it is called
                code = list(statement.body)
            same = (n for n in within(code, ast.Name) if n.id == name and self.is_read(n))
            found += [n for n in same if self.owner(n) is scope and not self.is_passing(n)]
            if name in self.bound_by(header(statement)):
                return True
            bound = [self._read_until_bound(body, name, found) for body in _blocks(statement)]
            if bound[0] and (bound[1] or isinstance(statement, Loop | ast.With)):
                return True
        return False

    def reads_of(self, target: ast.AST) -> list[ast.AST]:
        """Return the later reads of what is assigned to a target, or added to it."""
        match target:
            case ast.Tuple(parts) | ast.List(parts):
                return [read for part in parts for read in self.reads_of(part)]
            case ast.Subscript(owner) | ast.Starred(owner) | ast.Call(ast.Attribute(owner)):
                return self.reads_of(owner)
            case ast.Attribute(attr=name):
                code = dict.fromkeys([*self.running, *self._implicit_code(target)])
                same = (n for n in within(code, ast.Attribute) if n.attr == name)
                reads = [n for n in same if isinstance(n.ctx, ast.Load) and n is not target]
                # Data is never called, so a meter's `sum` is not the method of a tensor.
                is_data = any(self.is_sort(target, sort) for sort in _DATA)
                is_data = is_data or isinstance(self.parent(target), ast.AugAssign)
                calls = {call.func for call in within(code, ast.Call)} if is_data else ()
                return [read for read in reads if read not in calls]
            case ast.Name():
                return list(self._reads_of_name(target))
        return []

    def _implicit_code(self, node: ast.AST) -> list[ast.stmt]:
        """Return the methods of the class that a node is in which run with no plain call."""
        classes = (outer for outer in self.ancestors(node) if isinstance(outer, ast.ClassDef))
        methods = (f for cls in classes for f in cls.body if isinstance(f, Function))
        unnamed = (m for m in methods if m.name == "__getitem__" or self.implicit_calls(m))
        return [statement for method in unnamed for statement in method.body]

    def _reads_of_name(self, target: ast.Name) -> list[ast.Name]:
        if self.is_passing(target):
            outer = next(
                n for n in self.ancestors(target) if isinstance(n, Comprehension | ast.Lambda)
            )
            return [n for n in within(outer, ast.Name) if n.id == target.id and self.is_read(n)]
        deferred = any(isinstance(outer, ast.Lambda) for outer in self.ancestors(target))
        if self.owner(target) is self.function(target) and not deferred:
            statement, place = self.statement(target), self.order(target)
            beside = header(statement) if isinstance(self.parent(target), ast.NamedExpr) else []
            same = (n for n in within(beside, ast.Name) if n.id == target.id)
            return [
                *(n for n in same if self.order(n) > place),
                *self.readers(statement, target.id),
            ]
        same = (n for n in within(self.running, ast.Name) if n.id == target.id)
        return [n for n in same if self.is_read(n) and self.owner(n) is self.owner(target)]


def _is_a_property(method: Function) -> bool:
    return any(last_name(one).endswith("property") for one in method.decorator_list)


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """Return the blocks that run with a statement: first its body, and then its `else`."""
    if isinstance(statement, Definition):
        return [[], []]
    cases = (
        p
        for p in ast.iter_child_nodes(statement)
        if isinstance(p, ast.ExceptHandler | ast.match_case)
    )
    return [
        *(getattr(statement, name, []) for name in ("body", "orelse", "finalbody")),
        *(p.body for p in cases),
    ]
