"""Finds the MXNet names in a syntax tree, through imports and simple aliases."""

import ast
import builtins
from collections import ChainMap, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

Dotted = tuple[str, ...]  # begins with "mxnet", or with "F" for the namespace that hybrid_forward gets
_Scope = ChainMap[str, tuple[Dotted, ...]]  # a name that stands for nothing of MXNet's has no paths
_Exports = Callable[[Dotted], Iterable[str]]
_Exists = Callable[[Dotted], bool]
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Use(NamedTuple):
    tree: int
    line: int
    path: Dotted


def _in_mxnet(module: str | None) -> Dotted | None:
    for name in ("mxnet", "mxops.gluon_compat"):
        if f"{module}.".startswith(f"{name}."):
            return ("mxnet", *str(module).removeprefix(name).split(".")[1:])
    return None


def _mxnet_imports(body: Sequence[ast.stmt]) -> list[Dotted]:
    names = [
        alias.name if isinstance(node, ast.Import) else f"{'.' * node.level}{node.module}.{alias.name}"
        for node in body
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    return [path for name in names if (path := _in_mxnet(name.removesuffix(".*")))]


def _text(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _split(node: ast.AST) -> tuple[ast.AST, Dotted]:
    """`a.b.c`, or `getattr(a.b, "c")`, as the node of `a` and ("b", "c")."""
    names = []
    while True:
        match node:
            case ast.Attribute(value=node, attr=name):
                names.append(name)
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, ast.Constant(value=str(name))]):
                node = owner
                names.append(name)
            case _:
                return node, tuple(reversed(names))


def _meanings(node: ast.AST, scope: _Scope) -> tuple[Dotted, ...]:
    root, names = _split(node)
    found: Iterable[Dotted] = ()
    match root:
        case ast.Name(id=name):
            found = scope.get(name, ())
        case ast.IfExp(body=first, orelse=second):
            found = _meanings(first, scope) + _meanings(second, scope)
        case ast.Call(func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"), args=[module]):
            found = filter(None, [_in_mxnet(_text(module))])
    return tuple(dict.fromkeys(path + names for path in found))


class _Finder:
    """Follows each scope from top to bottom, and enters functions once the scope around them is complete."""

    def __init__(self, exports: _Exports, exists: _Exists) -> None:
        self.uses: list[Use] = []
        self._exports, self._exists = exports, exists
        self._tree = 0
        self._functions: deque[tuple[int, _Function, _Scope]] = deque()
        self._bound = set(dir(builtins)) | {"__file__", "__path__", "display", "get_ipython"}
        self._unbound: list[tuple[int, ast.Name]] = []
        self._starred: list[Dotted | None] = []
        self._imports_mxnet = False

    def search(self, trees: Sequence[ast.Module]) -> None:
        module: _Scope = ChainMap()
        for index, tree in enumerate(trees):
            self._tree = index
            self._walk(tree.body, module)
        while self._functions:
            self._tree, function, outer = self._functions.popleft()
            body = [function.body] if isinstance(function, ast.Lambda) else function.body
            self._walk(body, self._scope_of(function, outer))
        # A name that nothing defines must come from a star import, if those are all MXNet's.
        if self._starred and all(self._starred) and (home := self._starred[-1]):
            for index, name in self._unbound:
                if name.id not in self._bound:
                    self.uses.append(Use(index, name.lineno, (*home, name.id)))

    def _scope_of(self, function: _Function, outer: _Scope) -> _Scope:
        scope, arguments = outer.new_child(), function.args
        positional = arguments.posonlyargs + arguments.args
        for argument in filter(None, [*positional, *arguments.kwonlyargs, arguments.vararg, arguments.kwarg]):
            is_namespace = argument.arg == "F" and self._imports_mxnet and not _is_used_as_array(function)
            self._bind(scope, argument.arg, (("F",),) if is_namespace else ())
        for argument, default in zip(reversed(positional), reversed(arguments.defaults), strict=False):
            scope[argument.arg] = scope[argument.arg] or _meanings(default, outer)
        if getattr(function, "name", "") == "hybrid_forward" and len(positional) > 1:
            scope[positional[1].arg] = (("F",),)
        return scope

    def _bind(self, scope: _Scope, name: str, meanings: tuple[Dotted, ...] = ()) -> None:
        self._bound.add(name)
        scope[name] = meanings

    def _walk(self, body: Sequence[ast.AST], outermost: _Scope) -> None:
        # A stack, because a long sum is a deep tree.
        waiting: list[tuple[ast.AST | Callable[[], None], _Scope]] = [(n, outermost) for n in reversed(body)]
        while waiting:
            node, scope = waiting.pop()
            if isinstance(node, ast.AST):
                steps, scope = self._visit(node, scope)
                waiting += [(step, scope) for step in reversed(steps) if step is not None]
            else:
                node()

    def _visit(self, node: ast.AST, scope: _Scope) -> tuple[list, _Scope]:
        """What to visit or call next, and in which scope."""
        if isinstance(node, _Function):
            self._functions.append((self._tree, node, scope))
            self._bind(scope, getattr(node, "name", "<lambda>"))
            return [*getattr(node, "decorator_list", ()), node.args, getattr(node, "returns", None)], scope
        if isinstance(node, _Comprehension):
            results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            return [*node.generators, *results], scope.new_child()
        match node:
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
                return [], scope
            case ast.ClassDef():
                self._class(node, scope)
                return [], scope
            case ast.Assign(targets=targets, value=value):
                return [value, lambda: self._assign(targets, value, scope)], scope
            case ast.AnnAssign(target=target, value=ast.expr() as value) | ast.NamedExpr(target, value):
                annotation = getattr(node, "annotation", None)
                return [annotation, value, lambda: self._assign([target], value, scope)], scope
            case ast.For() | ast.AsyncFor() | ast.comprehension():
                rest = node.ifs if isinstance(node, ast.comprehension) else [*node.body, *node.orelse]
                return [node.iter, node.target, *rest], scope
            case ast.Try(handlers=[handler]) if _mxnet_imports(node.body) and _mxnet_imports(handler.body):
                # One spelling for each version of MXNet: only the one that will be taken counts.
                works = all(map(self._exists, _mxnet_imports(node.body)))
                return [*(node.body + node.orelse if works else handler.body), *node.finalbody], scope
            case ast.If():
                return self._branches(node, scope), scope
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                self._bind(scope, name)
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                self._bind(scope, name)
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                pass
            case ast.Name() | ast.Attribute() | ast.Call():
                return self._read(node, scope), scope
        return list(ast.iter_child_nodes(node)), scope

    def _class(self, node: ast.ClassDef, scope: _Scope) -> None:
        inner = scope.new_child()
        self._walk([*node.decorator_list, *node.bases, *node.keywords, *node.body], inner)
        inner.maps[0].clear()  # methods do not see the names in the body of their class
        self._bind(scope, node.name)

    def _branches(self, node: ast.If, scope: _Scope) -> list:
        """Afterwards a name may mean what either branch made of it."""
        names = scope.maps[0]
        other = dict(names)

        def swap() -> None:
            nonlocal other
            other, before = dict(names), other
            names.clear()
            names.update(before)

        def merge() -> None:
            for name, meanings in other.items():
                names[name] = tuple(dict.fromkeys(meanings + names.get(name, ())))

        return [node.test, *node.body, swap, *node.orelse, merge] if node.orelse else [node.test, *node.body]

    def _assign(self, targets: Sequence[ast.expr], value: ast.expr, scope: _Scope) -> None:
        for target in targets:
            match target, value:
                case ast.Name(id=name), ast.Constant(value=None) if scope.maps[0].get(name):
                    pass  # the fallback after `try: import mxnet`
                case ast.Name(id="F"), ast.Call() if self._imports_mxnet and "getF" in ast.dump(value.func):
                    self._bind(scope, "F", (("F",),))  # GluonTS's idiom
                case ast.Name(id=name), _:
                    self._bind(scope, name, _meanings(value, scope))
                case ast.Tuple(elts=names), ast.Tuple(elts=values) if len(names) == len(values):
                    for one_name, one_value in zip(names, values, strict=True):
                        self._assign([one_name], one_value, scope)
                case _:
                    self._walk([target], scope)

    def _read(self, node: ast.expr, scope: _Scope) -> list:
        root, names = _split(node)
        line = node.end_lineno if names and node.end_lineno else node.lineno
        self.uses += [Use(self._tree, line, path) for path in _meanings(node, scope)]
        if isinstance(root, ast.Name):
            if root.id not in scope:
                self._unbound.append((self._tree, root))
            return []
        return list(ast.iter_child_nodes(node)) if root is node else [root]

    def _import(self, node: ast.Import | ast.ImportFrom, scope: _Scope) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                path, top = _in_mxnet(alias.name), alias.name.partition(".")[0]
                name, meaning = alias.asname or top, path if alias.asname else _in_mxnet(top)
            else:
                module = "." * node.level + (node.module or "")
                if alias.name == "*":
                    self._import_all(_in_mxnet(module), alias.lineno, scope)
                    continue
                name = alias.asname or alias.name
                path = meaning = _in_mxnet(f"{module}.{alias.name}")
            self._bind(scope, name, (meaning,) if meaning else ())
            if path:
                self._imports_mxnet = True
                self.uses.append(Use(self._tree, alias.lineno, path))

    def _import_all(self, module: Dotted | None, line: int, scope: _Scope) -> None:
        self._starred.append(module)
        if module:
            self._imports_mxnet = True
            self.uses.append(Use(self._tree, line, module))
            for name in self._exports(module):
                self._bind(scope, name, ((*module, name),))


def _is_used_as_array(function: _Function) -> bool:
    """Outside hybrid_forward, a parameter F may well be a matrix."""
    for node in ast.walk(function):
        match node:
            case ast.Attribute(value=ast.Name(id="F"), attr="shape" | "T" | "ndim" | "dtype" | "asnumpy"):
                return True
    return False


def find_uses(trees: Sequence[ast.Module], exports: _Exports, exists: _Exists) -> list[Use]:
    """`trees` share their globals, like the cells of a notebook. `exports` tells what a star import gives."""
    finder = _Finder(exports, exists)
    finder.search(trees)
    return finder.uses
