"""Is fast softmax biased? Prints the table in docs/accuracy.md, and draws its plot.

python benchmarks/softmax_accuracy.py [--plot docs/images/softmax_accuracy.png]
"""

import argparse
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import mxops

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
SCALES = [0.1, 1, 3, 10]
LENGTHS = [10, 1024, 65_536]
SOFTMAXES: dict[str, Callable[..., torch.Tensor]] = {"mxops": mxops.fast_softmax, "torch": torch.softmax}

# The largest and the mean signed relative error, by dtype, scale, row length and library.
Errors = dict[tuple[torch.dtype, float, int, str], tuple[float, float]]


def measure(elements: int) -> Errors:
    errors: Errors = {}
    for dtype, scale, length in itertools.product(DTYPES, SCALES, LENGTHS):
        torch.manual_seed(0)
        x = (scale * torch.randn(max(1, elements // length), length, dtype=torch.float64)).to(dtype)
        # numpy's long double is wider than float64, and so can judge it too.
        wide = x.double().numpy().astype("longdouble" if dtype == torch.float64 else "float64")
        powers = np.exp(wide - wide.max(1, keepdims=True))
        exact = powers / powers.sum(1, keepdims=True)
        normal = exact >= torch.finfo(dtype).tiny  # below that, the format itself has no relative precision
        for name, softmax in SOFTMAXES.items():
            relative = ((softmax(x, 1).double().numpy() - exact) / exact)[normal]
            if relative.size:
                errors[dtype, scale, length, name] = float(abs(relative).max()), float(relative.mean())
    return errors


def print_table(errors: Errors) -> None:
    print("| dtype | scale | row length | largest, mxops | largest, torch | mean, mxops | mean, torch |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for dtype, scale, length in dict.fromkeys(key[:3] for key in errors):
        ours, theirs = (errors[dtype, scale, length, name] for name in SOFTMAXES)
        figures = f"{ours[0]:.1e} | {theirs[0]:.1e} | {ours[1]:+.1e} | {theirs[1]:+.1e}"
        print(f"| {str(dtype).removeprefix('torch.')} | {scale} | {length} | {figures} |")


def plot(errors: Errors, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6), layout="constrained")
    grid = figure.subplots(2, len(DTYPES), sharex=True, sharey="row")
    for column, dtype in enumerate(DTYPES):
        for (color, length), name, kind in itertools.product(enumerate(LENGTHS), SOFTMAXES, (0, 1)):
            scales = [scale for scale in SCALES if (dtype, scale, length, name) in errors]
            values = [errors[dtype, scale, length, name][kind] / torch.finfo(dtype).eps for scale in scales]
            style = "o-" if name == "mxops" else "x--"
            grid[kind, column].semilogx(
                scales, values, style, color=f"C{color}", label=f"{name}, rows of {length}"
            )
        grid[0, column].set(title=str(dtype).removeprefix("torch."), yscale="log")
        grid[1, column].set_xlabel("scale of the inputs")
        grid[1, column].axhline(0, color="black", linewidth=0.6)
        grid[1, column].set_yscale("symlog", linthresh=0.1)
    grid[0, 0].set_ylabel("largest relative error / epsilon")
    grid[1, 0].set_ylabel("mean signed relative error / epsilon")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    parser.add_argument("--elements", type=int, default=2**22, help="in each measurement")
    arguments = parser.parse_args()
    errors = measure(arguments.elements)
    print_table(errors)
    if arguments.plot:
        plot(errors, arguments.plot)


if __name__ == "__main__":
    main()
