"""Faults that people met while keeping MXNet models alive or moving them elsewhere."""

import argparse
import resource

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat._export import command

random = np.random.RandomState(7)


def checkpoint(folder, graph, **inputs):
    """Saves the graph with random weights. Returns its prefix, and a function that runs it."""
    shapes = dict(zip(graph.list_arguments(), graph.infer_shape(**inputs)[0]))
    weights = {n: mx.nd.array(0.3 * random.randn(*s)) for n, s in shapes.items() if n not in inputs}
    mx.model.save_checkpoint(str(folder / "model"), 0, graph, weights, {})

    def run(**arrays):
        return graph.eval(**weights, **{n: mx.nd.array(a) for n, a in arrays.items()})[0].asnumpy()

    return str(folder / "model"), run


def converted(prefix, suffix, **inputs):
    """Converts to PREFIX.pt2 or PREFIX.onnx. Returns a function that runs the result."""
    shapes = [f"--shape={name}={','.join(map(str, shape))}" for name, shape in inputs.items()]
    command.add_arguments(parser := argparse.ArgumentParser())
    assert command.run(parser.parse_args([prefix, "-o", prefix + suffix, *shapes])) == 0
    if suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(prefix + suffix)
        return lambda **arrays: session.run(None, arrays)[0]
    import torch

    module = torch.export.load(prefix + suffix).module()

    def run(**arrays):
        result = module(*map(torch.from_numpy, arrays.values()))
        return (result if isinstance(result, torch.Tensor) else result[0]).detach().numpy()

    return run


def detections(batch, count):
    corner, side = random.rand(batch, count, 2), 0.1 + 0.4 * random.rand(batch, count, 2)
    heads = [random.randint(3, size=(batch, count, 1)), random.rand(batch, count, 1)]
    return np.concatenate([*heads, corner, corner + side], -1).astype("float32")


both_formats = pytest.mark.parametrize("suffix", [".pt2", ".onnx"])


@both_formats
def test_a_detector_converts_with_its_suppression_step(tmp_path, suffix):
    graph = mx.sym.contrib.box_nms(mx.sym.var("data"), overlap_thresh=0.3, valid_thresh=0.1, id_index=0)
    prefix, expected = checkpoint(tmp_path, graph, data=(1, 40, 6))
    boxes = detections(1, 40)
    np.testing.assert_allclose(converted(prefix, suffix, data=(1, 40, 6))(data=boxes), expected(data=boxes))


@both_formats
def test_a_region_head_converts(tmp_path, suffix):
    shapes = {"data": (1, 3, 20, 20), "rois": (2, 5)}
    features = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4)
    graph = mx.sym.contrib.ROIAlign(features, mx.sym.var("rois"), pooled_size=(3, 3), spatial_scale=0.5)
    prefix, expected = checkpoint(tmp_path, graph, **shapes)
    rois = np.float32([[0, 1, 2, 30, 21], [0, 7.5, 3, 12, 33]])
    arrays = {"data": random.randn(1, 3, 20, 20).astype("float32"), "rois": rois}
    np.testing.assert_allclose(converted(prefix, suffix, **shapes)(**arrays), expected(**arrays), atol=1e-4)


@both_formats
def test_a_fully_convolutional_model_takes_other_image_sizes(tmp_path, suffix):
    graph = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4).relu()
    graph = mx.sym.Pooling(graph, kernel=(2, 2), stride=(2, 2), pooling_convention="full")
    prefix, expected = checkpoint(tmp_path, graph.softmax(axis=1), data=(1, 3, 24, 24))
    image = random.randn(2, 3, 37, 52).astype("float32")
    got = converted(prefix, suffix, data=(1, 3, 24, 24))(data=image)
    np.testing.assert_allclose(got, expected(data=image), atol=1e-5)


def test_a_failed_export_leaves_the_old_pair_of_files(tmp_path):
    def model(activation):
        net = mx.gluon.nn.Dense(500, activation=activation, prefix="dense_")
        net.initialize()
        net.hybridize()
        return net, net(mx.nd.ones((1, 500))).asnumpy()

    (old, expected), (new, _), stem = model("relu"), model("tanh"), str(tmp_path / "model")
    old.export(stem)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises((OSError, mx.base.MXNetError)):
            new.export(stem)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    loaded = mx.gluon.SymbolBlock.imports(f"{stem}-symbol.json", ["data"], f"{stem}-0000.params")
    np.testing.assert_allclose(loaded(mx.nd.ones((1, 500))).asnumpy(), expected, atol=1e-5)


def test_partial_inference_uses_the_sizes_that_are_known():
    graph = mx.sym.FullyConnected(mx.sym.var("data", shape=(0, 20)), num_hidden=7)
    assert graph.infer_shape_partial()[0] == [(0, 20), (7, 20), (7,)]


def image_records(folder, labels):
    writer = mx.recordio.MXRecordIO(str(folder / "images.rec"), "w")
    for index, label in enumerate(labels):
        from PIL import Image

        Image.new("RGB", (8, 8), (40 * index, 0, 0)).save(folder / "image.png")
        writer.write(mx.recordio.pack((0, label, index, 0), (folder / "image.png").read_bytes()))
    writer.close()
    return str(folder / "images.rec")


def test_a_label_list_typed_with_spaces(tmp_path):
    (tmp_path / "labels.lst").write_text("0 1 0.5 a.png\n1 0 0.25 b.png\n")
    options = {"path_imglist": str(tmp_path / "labels.lst"), "label_width": 2}
    reader = mx.io.ImageRecordIter(
        path_imgrec=image_records(tmp_path, [9, 9]), data_shape=(3, 8, 8), batch_size=2, **options
    )
    assert reader.next().label[0].asnumpy().tolist() == [[1, 0.5], [0, 0.25]]


def test_detection_records_are_read(tmp_path):
    labels = [[2, 5, 1, 0.125, 0.25, 0.5, 0.75], [2, 5, 0, 0, 0, 1, 1, 2, 0.5, 0.5, 1, 1]]
    reader = mx.io.ImageDetRecordIter(
        path_imgrec=image_records(tmp_path, labels), data_shape=(3, 8, 8), batch_size=2
    )
    label = reader.next().label[0].asnumpy()
    assert label.tolist() == [[3, 8, 8, 7, *labels[0], *[-1] * 5], [3, 8, 8, 12, *labels[1]]]


def test_a_custom_operator_with_a_state_and_no_input():
    class Count(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            aux[0][:] += 1
            self.assign(out_data[0], req[0], aux[0])

    @mx.operator.register("held_count")
    class CountProp(mx.operator.CustomOpProp):
        def list_arguments(self):
            return []

        def list_auxiliary_states(self):
            return ["count"]

        def infer_shape(self, shapes):
            return [], [(2,)], [(2,)]

        def infer_type(self, types):
            return [], [np.float32], [np.float32]

        def create_operator(self, ctx, shapes, dtypes):
            return Count()

    executor = mx.sym.Custom(op_type="held_count").simple_bind(mx.cpu())
    executor.forward()[0].wait_to_read()
    assert executor.forward()[0].asnumpy().tolist() == [2, 2]
