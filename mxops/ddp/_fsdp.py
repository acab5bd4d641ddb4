"""Compresses FSDP2's reduce-scatter. A rank codes the others' chunks, and adds what it gets to its own.

FSDP tells a custom collective nothing of the parameters in its buffer, so they are read from its private
parameter group.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule

from mxops.ddp._agreement import require_agreement
from mxops.ddp._coder import Coder
from mxops.ddp._exchange import lost_touch
from mxops.ddp._gather import AllGather
from mxops.ddp._layout import Entry, Shard, lay_out, row_length, table
from mxops.ddp._surroundings import choose_group


class _Member(NamedTuple):
    position: int
    chunk: torch.Size  # each rank's part, with its padding
    sharding: Any  # FSDP's record of it

    def entry(self, coder: Coder) -> Entry:
        is_exact = coder.is_exact(self.position, self.sharding.sharded_param.numel())
        length = row_length(torch.empty(self.chunk, device="meta"), coder.code, 1)
        return Entry(self.position, self.chunk.numel(), is_exact, length)

    def padded_shape(self, ranks: int) -> torch.Size:
        return torch.Size([ranks * self.chunk[0], *self.chunk[1:]])


class _Plan(NamedTuple):
    encode_table: Tensor
    decode_table: Tensor
    message_bytes: int


class _ReduceScatter:
    """For one of FSDP's groups of parameters."""

    def __init__(self, coder: Coder, unit: Any, members: list[_Member], passes: list[int]) -> None:
        self._coder, self._unit, self._members = coder, unit, members
        self._passes = passes  # the backward pass that began the step, shared by the model's units
        self._plans: dict[tuple[torch.dtype, tuple[Entry, ...]], _Plan] = {}
        self._watched: set[int] = set()
        self._have_gradients: set[int] = set()

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=dtype, device=device)

    @torch.compiler.disable
    def __call__(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        group: dist.ProcessGroup,
        op: Any,
        async_op: bool = False,
    ) -> None:
        coder, rank, ranks = self._coder, group.rank(), group.size()
        self._count_step()
        members = self._members_in(output_tensor.numel())
        entries: tuple[Entry, ...]
        if members is None:
            entries, parameters = (Entry(-1, output_tensor.numel(), True),), [output_tensor]
        else:
            entries = tuple(member.entry(coder) for member in members)
            parameters = [input_tensor.as_strided(m.padded_shape(ranks), [0] * len(m.chunk)) for m in members]
        plan = self._plan(input_tensor, entries, group)
        round = coder.round(input_tensor, entries, parameters, group, ranks if op == dist.ReduceOp.AVG else 1)
        coder.pay_out(input_tensor, entries, parameters)

        outgoing, incoming = input_tensor.new_zeros(2, ranks - 1, plan.message_bytes, dtype=torch.uint8)
        sizes = [0 if other == rank else plan.message_bytes for other in range(ranks)]
        round.encode(plan.encode_table, outgoing.view(-1))
        try:
            dist.all_to_all_single(incoming.view(-1), outgoing.view(-1), sizes, sizes, group)
        except RuntimeError as error:
            raise lost_touch(error) from error
        round.decode(plan.decode_table, incoming, output_tensor, own=input_tensor.view(ranks, -1)[rank])
        if op == dist.ReduceOp.PREMUL_SUM:
            output_tensor /= self._unit.gradient_divide_factor

        coder.count_bytes(outgoing.nbytes, (ranks - 1) * output_tensor.nbytes)
        coder.values_offered += (ranks - 1) * sum(entry.numel for entry in entries if not entry.exact)

    def _count_step(self) -> None:
        """A shared module can come twice in a backward pass, and a reentrant checkpoint is a pass itself.

        A pipeline reduces once a step, outside any pass.
        """
        coder, current, own = self._coder, torch._C._current_graph_task_id(), self._members[0].position
        if not coder.seen or (own in coder.seen and (current == -1 or current != self._passes[0])):
            coder.begin_step()
            self._passes[0] = current
        coder.seen.add(own)

    def _members_in(self, numel: int) -> list[_Member] | None:
        """FSDP leaves out parameters without a gradient. The first time, there is no telling which."""
        trainable = [member for member in self._members if member.sharding.sharded_param.requires_grad]
        used = [member for member in trainable if member.position in self._have_gradients]
        self._have_gradients.clear()
        for members in (trainable, used):
            if sum(member.chunk.numel() for member in members) == numel:
                return members
        for position, _, sharding in trainable:
            if position not in self._watched and sharding.unsharded_param.requires_grad:
                self._watched.add(position)
                sharding.unsharded_param.register_post_accumulate_grad_hook(
                    lambda _, position=position: self._have_gradients.add(position)
                )
        return None

    def _plan(self, buffer: Tensor, entries: tuple[Entry, ...], group: dist.ProcessGroup) -> _Plan:
        if (buffer.dtype, entries) not in self._plans:
            require_agreement(group, buffer.device, self._coder.settings(buffer, entries))
            *offsets, total = itertools.accumulate((entry.numel for entry in entries), initial=0)

            def chunk(owner: int, start: int) -> Shard:
                spans = [
                    (owner * e.numel, start + at, e.numel) for e, at in zip(entries, offsets, strict=True)
                ]
                return lay_out(entries, spans, self._coder.code, buffer.element_size())

            own = chunk(group.rank(), 0)
            others = [chunk(owner, owner * total) for owner in range(group.size()) if owner != group.rank()]
            starts = [number * own.nbytes for number in range(len(others))]
            self._plans[buffer.dtype, entries] = _Plan(table(others, starts), table([own], [0]), own.nbytes)
        return self._plans[buffer.dtype, entries]


def _units_of(module: FSDPModule) -> list[Any]:
    """One for each mesh that its parameters are on. A module without any of its own has none."""
    state = module._get_fsdp_state()
    if hasattr(state, "_fsdp_param_groups"):
        return state._fsdp_param_groups
    return [unit for unit in [state._fsdp_param_group] if unit]  # in a torch that allows one mesh


def attach(model: nn.Module, modules: Sequence[FSDPModule], coder: Coder) -> None:
    parameters = list(model.parameters())
    positions, shapes = {own: i for i, own in enumerate(parameters)}, [own.shape for own in parameters]
    members_of = {}
    for unit in dict.fromkeys(
        unit for module in modules for unit in _units_of(module)
    ):  # modules may share one
        if isinstance(unit._reduce_scatter_comm, _ReduceScatter):
            raise RuntimeError("mxops.ddp.compress: this model's gradients are compressed already")
        group = getattr(unit.mesh_info, "shard_process_group", None)
        if (group is None or group.size() == 1) and unit.mesh_info.mesh.size() > 1:
            raise ValueError(
                "mxops.ddp.compress: this FSDP model is replicated and not sharded, so it has "
                "no reduce-scatter to compress. Use DistributedDataParallel, or "
                "torch.distributed._composable.replicate."
            )
        ranks = 1 if group is None else choose_group(coder.options.process_group, group).size()
        members = []
        for sharding in unit.fsdp_params:
            owner, name = sharding._module_info.module, sharding._module_info.param_name
            members.append(
                _Member(positions[getattr(owner, name)], sharding.padded_sharded_param_size, sharding)
            )
            shapes[members[-1].position] = members[-1].padded_shape(ranks)
        members_of[unit] = members
    coder.serve(model, shapes)
    if dist.get_world_size() > 1:
        coder.warn_unless_worthwhile(model)
    passes = [-1]
    # FSDP's own setters refuse a module with several meshes.
    for unit, members in members_of.items():
        unit._reduce_scatter_comm = _ReduceScatter(coder, unit, members, passes)
        if coder.options.gather_bits and (group := getattr(unit.mesh_info, "shard_process_group", None)):
            shardings = {member.position: member.sharding for member in members}
            unit._all_gather_comm = AllGather(coder, group, shardings)
