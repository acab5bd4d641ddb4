"""Has real MXNet 1.9.1 fuse and quantize a small network, for test_optimized_graphs.py."""

from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.contrib.quantization import quantize_model, quantize_model_mkldnn

FOLDER = Path(__file__).parents[1] / "tests/gluon_compat/recorded/optimized"
SHAPE = (8, 3, 12, 12)


def network() -> mx.sym.Symbol:
    def unit(x: mx.sym.Symbol, kernel: int = 3) -> mx.sym.Symbol:
        x = mx.sym.Convolution(x, kernel=(kernel, kernel), pad=(kernel // 2,) * 2, num_filter=8)
        return mx.sym.BatchNorm(x, fix_gamma=False)

    x = mx.sym.Pooling(mx.sym.Activation(unit(mx.sym.var("data")), "relu"), kernel=(2, 2), stride=(2, 2))
    x = mx.sym.Activation(x + unit(mx.sym.Activation(unit(x), "relu")), "relu")
    x = mx.sym.Activation(unit(x) + unit(x, 1), "relu")
    x = mx.sym.concat(mx.sym.Activation(unit(x, 1), "relu"), mx.sym.clip(unit(x), 0, 6))
    x = mx.sym.Pooling(
        mx.sym.Activation(mx.sym.BatchNorm(x), "relu"), global_pool=True, pool_type="avg", kernel=(1, 1)
    ).flatten()
    x = mx.sym.Activation(mx.sym.FullyConnected(x, num_hidden=12), "relu")
    return mx.sym.FullyConnected(x, num_hidden=5)


def main() -> None:
    draw, graph = np.random.RandomState(0), network()
    argument_shapes, _, state_shapes = graph.infer_shape(data=SHAPE)
    weights = {
        name: mx.nd.array(draw.randn(*shape) / np.prod(shape[1:]) ** 0.5)
        for name, shape in zip(graph.list_arguments(), argument_shapes, strict=True)
    }
    states = {
        name: mx.nd.array(draw.uniform(0.5, 1.5, shape))
        for name, shape in zip(graph.list_auxiliary_states(), state_shapes, strict=True)
    }
    x = weights.pop("data").abs() * 20  # unfused convolutions take no sign

    def options(**others: object) -> dict[str, object]:
        calibration = {"calib_mode": "naive", "calib_data": mx.io.NDArrayIter(x, batch_size=len(x))}
        return {"label_names": (), "quantized_dtype": "auto"} | calibration | others

    models = {
        "fused": (graph.get_backend_symbol("MKLDNN"), weights, states),
        "fused_int8": quantize_model_mkldnn(graph, weights, states, **options()),
        "by_channel": quantize_model_mkldnn(
            graph, weights, states, **options(quantize_granularity="channel-wise")
        ),
        "int8": quantize_model(
            graph,
            weights,
            states,
            **options(
                excluded_op_names=["BatchNorm", "Activation", "elemwise_add"],
                quantized_dtype="uint8",
                quantize_mode="full",
            ),
        ),
    }
    FOLDER.mkdir(exist_ok=True)
    for name, model in models.items():
        mx.model.save_checkpoint(str(FOLDER / name), 0, *model)
    # Without VNNI, MXNet's int8 sums saturate, so its results for those graphs are no measure.
    (output,) = graph.bind(mx.cpu(), weights | {"data": x}, aux_states=states).forward()
    np.savez(FOLDER / "results.npz", input=x.asnumpy(), output=output.asnumpy())


if __name__ == "__main__":
    main()
