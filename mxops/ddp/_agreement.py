"""The check that all ranks are about to do the same thing."""

import json

import torch
import torch.distributed as dist

from mxops.ddp._exchange import all_gather

# Fixed for all versions: gloo aborts the process when ranks disagree on the size of a message.
_BYTES = 512


def require_agreement(
    group: dist.ProcessGroup, device: torch.device, settings: dict[str, object], vote: bool = True
) -> bool:
    """A blocking collective that raises on every rank unless all gave the same settings.

    Returns whether all voted yes.
    """
    text = json.dumps(settings | {"vote": vote}).encode().ljust(_BYTES)
    assert len(text) == _BYTES
    mine = torch.frombuffer(bytearray(text), dtype=torch.uint8).to(device)
    everyone = mine.new_empty(group.size() * _BYTES)
    all_gather(everyone, mine, group)
    try:
        answers = [dict(json.loads(row.numpy().tobytes())) for row in everyone.cpu().view(-1, _BYTES)]
    except (ValueError, TypeError):
        raise RuntimeError(
            "mxops.ddp: another rank is running a different collective on this group"
        ) from None
    ranks = dist.get_process_group_ranks(group)
    for rank, theirs in zip(ranks, answers, strict=True):
        for name in settings:
            if theirs.get(name) != answers[0].get(name):
                raise RuntimeError(
                    f"mxops.ddp: the ranks disagree on {name}: rank {ranks[0]} has {answers[0].get(name)}, "
                    f"and rank {rank} has {theirs.get(name)}"
                )
    return all(theirs["vote"] for theirs in answers)
