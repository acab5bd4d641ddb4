"""What `quantize` tells the user."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from mxops._quantize.matrix import packed_bytes
from mxops._quantize.plan import Step

_MOST_NAMES = 3


def describe(steps: list[Step]) -> str:
    """Before the steps are taken."""
    lines = []
    for bits, count in sorted(Counter(step.bits for step in steps if step.bits).items()):
        weights = [step.weight for step in steps if step.bits == bits]
        before = sum(weight.nbytes for weight in weights)
        after = sum(packed_bytes(weight.size(0), weight.size(1), bits) for weight in weights)
        lines.append(f"{count} to {bits} bits, from {before / 1e6:,.1f} MB to {after / 1e6:,.1f} MB")
    text = f"mxops.quantize: weights shrunk: {'; '.join(lines) or 'none'}"
    left = defaultdict(list)
    for step in steps:
        left[step.reason].append(step.owners[0].path)
    for reason, paths in left.items():
        if reason:
            others = f" and {len(paths) - _MOST_NAMES} more" if len(paths) > _MOST_NAMES else ""
            text += f"\n  left, {reason}: {', '.join(paths[:_MOST_NAMES])}{others}"
    return text


def with_progress(steps: list[Step]) -> Iterator[Step]:
    """Counts on one line of a terminal, or into a log every ten seconds."""
    in_place = sys.stderr.isatty()
    shown_at, line = time.monotonic(), ""
    for done, step in enumerate(steps):
        if time.monotonic() - shown_at > (0.5 if in_place else 10):
            shown_at, line = time.monotonic(), f"mxops.quantize: {done} of {len(steps)} weights"
            print(line, end="\r" if in_place else "\n", file=sys.stderr, flush=True)
        yield step
    if in_place and line:
        print(" " * len(line), end="\r", file=sys.stderr)
