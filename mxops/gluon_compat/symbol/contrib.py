"""Operators from outside MXNet's core, and loops and branches in graphs."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mxops.gluon_compat._core.nesting import as_lists, leaves_of
from mxops.gluon_compat._core.scopes import NameManager
from mxops.gluon_compat._graph.nodes import NUMBERS, Entry, Node, copy_graph, entry_name, in_order, variables
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.symbol import op, random
from mxops.gluon_compat.symbol._namespace import fill
from mxops.gluon_compat.symbol._symbol import Symbol

__all__ = ["cond", "foreach", "rand_zipfian", "while_loop"]


def _flat(nested: Any) -> list[Entry]:
    symbols = leaves_of(nested)
    if others := [type(leaf).__name__ for leaf in symbols if not isinstance(leaf, Symbol)]:
        raise AssertionError(f"expected a symbol or nested lists of symbols, got {others[0]}")
    return [entry for symbol in symbols for entry in symbol._heads]


def _like(nested: Any, entries: Iterator[Entry]) -> Any:
    return as_lists(lambda symbol: Symbol(list(itertools.islice(entries, len(symbol)))), nested)


class _Body:
    """Traces a function into a subgraph, whose variables stand for entries of the graph around it."""

    def __init__(self, arguments: Sequence[Entry]) -> None:
        self._first_number = next(NUMBERS)
        self.outer = {
            Node(None, f"{entry_name(entry)}-{at}", {}): entry for at, entry in enumerate(arguments)
        }
        self.arguments = [(node, 0) for node in self.outer]

    def close(self, results: Sequence[Entry], keep_arguments: bool = True) -> list[Entry]:
        def is_outside(node: Node) -> bool:
            return node.number < self._first_number or (node.op is None and node not in self.outer)

        used = [*results, *(entry for node in in_order(results, is_outside) for entry in node.inputs)]
        captured = {
            entry: (Node(None, entry_name(entry), {} if entry[0].op else dict(entry[0].text)), 0)
            for entry in dict.fromkeys(used)
            if is_outside(entry[0])
        }
        self.outer |= {inner: entry for entry, (inner, _) in captured.items()}
        stay = {entry: entry for entry in self.arguments}
        # MXNet wants each result to come from a node of its own, and each argument to be used.
        heads = [op.identity(Symbol([entry]))._heads[0] for entry in copy_graph(results, captured | stay)]
        reached = set(variables(heads))
        for argument in self.arguments:
            if keep_arguments and argument[0] not in reached:
                heads[0] = _also_reading(Symbol(heads[:1]), Symbol([argument]))._heads[0]
        return heads


def _also_reading(result: Symbol, unused: Symbol) -> Symbol:
    """`result`, by a path that takes in `unused` only for a shape that changes nothing."""
    flat = op.reshape(result, shape=(-1,))
    same_size = op.broadcast_like(op.Cast(op.sum(op.zeros_like(unused)), dtype="float32"), flat)
    return op.reshape_like(op.reshape_like(flat, same_size), result)


def _make(
    kind: str, inputs: Sequence[Entry], subgraphs: list[list[Entry]], **settings: Any
) -> Iterator[Entry]:
    settings["num_args"] = len(inputs) + len(subgraphs)
    text = {key: str(value) for key, value in settings.items()}
    return iter(Node(OPERATORS[kind], NameManager.current.get(None, kind), text, inputs, subgraphs).results())


def _places(body: _Body, heads: Sequence[Entry], inputs: list[Entry]) -> list[int]:
    """Where in `inputs`, which grows as needed, each variable of the subgraph is fed from."""
    places = []
    for node in variables(heads):
        if (node, 0) in body.arguments:
            places.append(body.arguments.index((node, 0)))
            continue
        if body.outer[node] not in inputs[len(body.arguments) :]:
            inputs.append(body.outer[node])
        places.append(inputs.index(body.outer[node], len(body.arguments)))
    return places


def foreach(
    body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str = "foreach"
) -> tuple[Any, Any]:
    """Calls `body(item, states) -> (output, states)` along the first axis, and stacks the outputs."""
    sequences, inputs = _flat(data), _flat([data, init_states])
    traced = _Body(inputs)
    stand_ins = iter(traced.arguments)
    outputs, states = body(_like(data, stand_ins), _like(init_states, stand_ins))
    if len(_flat(states)) != len(inputs) - len(sequences):
        raise AssertionError(f"{name}: the body has to return as many states as it was given")
    heads = traced.close(_flat([outputs, states]))
    state_end = len(inputs)
    places = _places(traced, heads, inputs)
    where = [places.index(at) for at in range(len(inputs))]
    results = _make(
        "_foreach",
        inputs,
        [heads],
        num_outputs=len(heads),
        num_out_data=len(_flat(outputs)),
        in_data_locs=where[: len(sequences)],
        in_state_locs=where[len(sequences) : state_end],
        remain_locs=where[state_end:],
    )
    return _like(outputs, results), _like(states, results)


def while_loop(
    cond: Callable[..., Symbol],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """Calls `func(*variables) -> (output, variables)` while `cond(*variables)` holds. Outputs are stacked."""
    inputs = _flat(loop_vars)
    if max_iterations is None or not inputs:
        raise ValueError(f"{name}: max_iterations and at least one loop variable are required")
    count, listed = len(inputs), [loop_vars] if isinstance(loop_vars, Symbol) else loop_vars
    test, step = _Body(inputs), _Body(inputs)
    test_heads = test.close(_flat(cond(*_like(listed, iter(test.arguments)))), keep_arguments=False)
    outputs, updated = func(*_like(listed, iter(step.arguments)))
    outputs, updated = [] if outputs is None else outputs, [] if updated is None else updated
    if len(_flat(updated)) != count:
        raise ValueError(f"{name}: func has to return as many loop variables as it was given")
    step_heads = step.close(_flat([outputs, updated]))
    test_places, step_places = _places(test, test_heads, inputs), _places(step, step_heads, inputs)
    results = _make(
        "_while_loop",
        inputs,
        [test_heads, step_heads],
        num_outputs=len(step_heads),
        num_out_data=len(_flat(outputs)),
        max_iterations=int(max_iterations),
        cond_input_locs=test_places,
        func_input_locs=step_places,
        func_var_locs=[step_places.index(at) for at in range(count)],
    )
    return _like(outputs, results), _like(updated, results)


def cond(pred: Symbol, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond") -> Any:
    """The results of one function or the other, by the single value of `pred`."""
    inputs: list[Entry] = []
    subgraphs, places = [], {}
    for part, function in (("cond", lambda: pred), ("then", then_func), ("else", else_func)):
        branch = _Body([])
        outputs = function()
        subgraphs.append(branch.close(_flat(outputs)))
        places[f"{part}_input_locs"] = _places(branch, subgraphs[-1], inputs)
    if len(subgraphs[1]) != len(subgraphs[2]):
        raise ValueError(f"{name}: the two branches have {len(subgraphs[1])} and {len(subgraphs[2])} results")
    return _like(outputs, _make("_cond", inputs, subgraphs, num_outputs=len(subgraphs[1]), **places))


def rand_zipfian(true_classes: Symbol, num_sampled: int, range_max: int) -> tuple[Symbol, Symbol, Symbol]:
    """As `nd.contrib.rand_zipfian`."""
    log_range = math.log(range_max + 1)
    draws = random.uniform(0, log_range, shape=(num_sampled,), dtype="float64")
    sampled = op.floor(op.expm1(draws)) % range_max
    of_true, of_sampled = (
        op.log1p(1 / (classes + 1)) * (num_sampled / log_range)
        for classes in (true_classes.astype("float64"), sampled)
    )
    return sampled.astype("int64"), of_true, of_sampled


__getattr__ = fill(globals(), "_contrib_")
