"""The quantized product alone: one row beside reading its weights, and many beside the float32 kernel.

python benchmarks/quantized_products.py
"""

import statistics
import time
from collections.abc import Callable

import torch

import mxops  # noqa: F401
from mxops._loader import native

SHAPES = {
    "SmolLM2-135M": [(576, 576), (192, 576), (1536, 576), (576, 1536), (49152, 576)],
    "7B": [(4096, 4096), (11008, 4096), (4096, 11008)],
}
PASS_BYTES = 256 << 20  # so that no weights stay in a cache
ROWS, ROUNDS = 384, 21


def compare(ours: Callable[[], object], other: Callable[[], object]) -> tuple[float, float]:
    """Our seconds, and their ratio to the other's, as medians over alternating rounds."""

    def seconds(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    pairs = [(seconds(ours), seconds(other)) for _ in range(ROUNDS + 1)][1:]
    return statistics.median(a for a, _ in pairs), statistics.median(a / b for a, b in pairs)


def measure(outputs: int, inputs: int, bits: int) -> str:
    weight, x = torch.randn(outputs, inputs), torch.randn(ROWS, inputs)
    codes, scales, profile = torch.ops.mxops._quantize_weight(weight, bits)
    size = codes.nbytes + scales.nbytes
    # The sum reads the very same memory: some pages are slower than others.
    both = torch.cat([codes.flatten(), scales.flatten().view(torch.uint8)])
    memory = [both.clone() for _ in range(PASS_BYTES // size)]
    plain = [each.view(torch.int64) for each in memory]
    copies = [
        (first.view_as(codes), rest.view(torch.bfloat16).view_as(scales))
        for first, rest in (each.split(codes.numel()) for each in memory)
    ]
    row = x[:1]

    def linear(rows: torch.Tensor, parts: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        return native.quantized_linear(rows, *parts, profile, outputs, inputs, None, "identity")

    one, to_reading = compare(
        lambda: [linear(row, parts) for parts in copies], lambda: [each.sum() for each in plain]
    )
    repeats = range(max(1, 2**22 // weight.numel()))
    many, to_float = compare(
        lambda: all(linear(x, copies[0]) is not None for _ in repeats),
        lambda: all(torch.ops.mxops._multiply(x, weight.t()) is not None for _ in repeats),
    )
    rate = 2 * ROWS * weight.numel() * len(repeats) / many / 1e9
    return f"{size * len(copies) / one / 1e9:9.1f}{to_reading:11.2f}x{rate:10.0f}{1 / to_float:11.2f}x"


def main() -> None:
    print(
        f"{'':14}{'weights':>14} bits   1 row: GB/s, time of a sum   {ROWS} rows: GFLOP/s, speed of float32"
    )
    for model, shapes in SHAPES.items():
        for outputs, inputs in shapes:
            for bits in (8, 4):
                print(
                    f"{model:14}{f'{outputs} x {inputs}':>14}{bits:5}{measure(outputs, inputs, bits)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
