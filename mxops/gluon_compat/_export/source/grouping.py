"""Finds the blocks of a checkpoint's graph, which its file does not mark.

A block begins where the features fork, and ends where all their branches have met again.
"""

from collections import Counter

from mxops.gluon_compat._export.source.steps import Scope, Step, Value, users_of

_FEWEST_UNITS, _LARGE = 4, 24


def _has_weights(step: Step) -> bool:
    return bool(step.layer and step.layer.weights and not step.layer.is_tensor)


def _hint(step: Step) -> str:
    layer = step.layer or step.as_layer
    return layer.hint if layer else ""


class _Flow:
    """Features are what depends on a layer's result. Masks and positions only pass by."""

    def __init__(self, steps: list[Step], outputs: list[Value]) -> None:
        self.steps, self.outputs, self.users = steps, set(outputs), users_of(steps)
        self.order = {step: at for at, step in enumerate(steps)}
        self.maker = {value: step for step in steps for value in step.outputs}
        self.features: set[Value] = set()
        for step in steps:
            if _has_weights(step) or self.feature_inputs(step):
                self.features.update(step.outputs)

    def feature_inputs(self, step: Step) -> list[Value]:
        return [value for value in step.inputs if value in self.features and value not in step.only_sizes]

    def readers(self, value: Value) -> list[Step]:
        return [step for step in self.users[value] if value not in step.only_sizes]

    def only_follower(self, step: Step) -> Step | None:
        (value, *others), users = step.outputs, self.users[step.outputs[0]]
        return users[0] if len(users) == 1 and not others and value not in self.outputs else None

    def from_fork(self, fork: Value) -> list[Step]:
        """The steps up to the first that all of its branches pass, if no other features come in."""
        waiting, region, inside = set(self.readers(fork)), [], {fork}
        while waiting:
            waiting.remove(step := min(waiting, key=self.order.__getitem__))
            if not inside.issuperset(self.feature_inputs(step)):
                return []
            region.append(step)
            if not waiting:
                break
            if not self.outputs.isdisjoint(step.outputs):
                return []
            inside.update(step.outputs)
            waiting.update(reader for value in step.outputs for reader in self.readers(value))
        # A norm or an activation after the sum belongs to it, unless it begins the next block.
        follower = self.only_follower(region[-1])
        if follower and (
            _hint(follower) == "activation" or (follower.layer and follower.layer.kind == "nn.LayerNorm")
        ):
            region.append(follower)
        return region

    def with_helpers(self, region: list[Step]) -> set[Step]:
        """And the steps, such as those that shape a mask, which serve it alone."""
        members, pending = set(region), list(region)
        while pending:
            for value in pending.pop().inputs:
                maker = self.maker.get(value)
                if maker is None or maker in members or value in self.features:
                    continue
                if all(
                    out not in self.outputs and members.issuperset(self.users[out]) for out in maker.outputs
                ):
                    members.add(maker)
                    pending.append(maker)
        return members

    def side_inputs(self, members: set[Step]) -> set[Value]:
        return {value for step in members for value in step.inputs if self.maker.get(value) not in members}

    def is_one_piece(self, members: set[Step]) -> bool:
        """No path leaves it and comes back, as one through a size might."""
        first = min(map(self.order.__getitem__, members))
        seen, pending = set(), list(self.side_inputs(members))
        while pending:
            maker = self.maker.get(pending.pop())
            if maker in members:
                return False
            if maker and maker not in seen and self.order[maker] > first:
                seen.add(maker)
                pending += maker.inputs
        return True

    def units(self) -> list[tuple[str, set[Step]]]:
        """Each convolution with its norm and any activation."""
        found = []
        for step in self.steps:
            chain = [step] if _hint(step) == "conv" and step.is_plain_call else []
            for hint in ("norm", "activation") if chain else ():
                follower = self.only_follower(chain[-1])
                if not (follower and _hint(follower) == hint and follower.is_plain_call):
                    break
                chain.append(follower)
            if len(chain) > 1:
                last = chain[2].layer or chain[2].as_layer if len(chain) > 2 else None
                found.append(("ConvNorm" + (last.kind.removeprefix("nn.") if last else ""), set(chain)))
        return found if len(found) >= _FEWEST_UNITS else []


def _name_of(region: list[Step]) -> str:
    texts = " ".join(step.text for step in region)
    if "softmax" in texts and "@" in texts:
        return "Attention"
    join = next(step.text for step in reversed(region) if len(step.inputs) > 1 or step is region[0])
    return "Residual" if " + " in join else "Gate" if " * " in join else "Branches"


def find_blocks(steps: list[Step], outputs: list[Value]) -> None:
    """Sets the steps' paths."""
    flow = _Flow(steps, outputs)
    forks = [
        value
        for step in steps
        for value in step.outputs
        if value in flow.features and len(flow.readers(value)) > 1
    ]
    regions = {fork: flow.from_fork(fork) for fork in forks}
    most = max(sum(map(_has_weights, steps)) // 2, _LARGE)  # beyond that, it is the model itself
    regions = {fork: region for fork, region in regions.items() if 1 < sum(map(_has_weights, region)) <= most}
    blocks = [(_name_of(region), flow.with_helpers(region)) for region in regions.values()]
    for region in regions.values():
        if _name_of(region) == "Attention" and (following := regions.get(region[-1].outputs[0])):
            blocks.append(("TransformerLayer", flow.with_helpers(region + following)))
    held = [set(filter(_has_weights, members)) for _, members in blocks]
    units = [(name, chain) for name, chain in flow.units() if set(filter(_has_weights, chain)) not in held]
    for name, members in sorted(blocks + units, key=lambda block: -len(block[1])):
        is_nested = len({step.path for step in members}) == 1
        if is_nested and flow.is_one_piece(members):
            scope = Scope(name)
            for step in members:
                step.path, step.name = (*step.path, scope), ""


def open_around_shared_layers(steps: list[Step]) -> None:
    """All calls of one layer have to be in the class that holds it."""
    calls = Counter(step.layer for step in steps if _has_weights(step))
    opened: set[Scope] = set()
    for layer in (layer for layer, count in calls.items() if count > 1):
        paths = [set(step.path) for step in steps if step.layer is layer]
        opened |= set.union(*paths) - set.intersection(*paths)
    for step in steps:
        if step.layer and calls[step.layer] > 1 and step.path and not step.name:
            step.name = step.path[-1].name
        step.path = tuple(scope for scope in step.path if scope not in opened)
