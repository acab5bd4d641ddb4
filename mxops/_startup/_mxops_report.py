"""The text of `mxops run --report`. The process that prints it may never have imported torch."""

import struct
from collections import Counter, defaultdict

_LINE = struct.Struct("=QQQ168s")  # as csrc/accelerate/ledger.cpp writes it
_MOST_LEFT = 10


def describe(ledger: bytes) -> str:
    calls: dict[str, Counter[str]] = defaultdict(Counter)
    times: dict[str, Counter[str]] = defaultdict(Counter)
    reasons: dict[str, Counter[str]] = defaultdict(Counter)
    for _, count, nanoseconds, text in _LINE.iter_unpack(ledger[: len(ledger) - len(ledger) % _LINE.size]):
        if count and text.count(b"\t") == 2:
            kind, name, reason = text.rstrip(b"\0").decode().split("\t")
            calls[kind][name] += count
            times[kind][name] += nanoseconds
            if reason:
                reasons[name][reason] += count
    if not calls:
        return "mxops: the program called none of torch's operators"
    # Such as `add` with `out=`.
    for name in calls["torch"].keys() & {*calls["served"], *calls["declined"]}:
        reasons[name]["a form that is not replaced"] = calls["torch"][name]
        calls["declined"][name] += calls["torch"].pop(name)
        times["declined"][name] += times["torch"].pop(name)

    def cells(kind: str, name: str) -> str:
        return f"{calls[kind][name]:10,}{times[kind][name] / 1e6:12,.1f}"

    served, left = times["served"].total(), times["torch"].total() + times["declined"].total()
    lines = [
        f"\nmxops: {served / 1e9:.2f} s in its kernels and {left / 1e9:.2f} s in torch's, all processes\n",
        f"{'operator':26}{'served':>10}{'ms':>12}{'declined':>10}{'ms':>12}  commonest reason",
    ]
    for name, _ in (times["served"] + times["declined"]).most_common():
        reason = "".join(text for text, _ in reasons[name].most_common(1))
        lines.append(f"{name:26}{cells('served', name)}{cells('declined', name)}  {reason}".rstrip())
    lines.append(f"\n{'left to torch':48}{'calls':>10}{'ms':>12}")
    lines += (f"{name:48}{cells('torch', name)}" for name, _ in times["torch"].most_common(_MOST_LEFT))
    return "\n".join(lines)
