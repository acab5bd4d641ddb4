"""Converts GluonCV's detectors to ONNX, and compares ONNX Runtime's boxes with those of real MXNet 1.9.1:

    PYTHONPATH=tests/gluon_compat python tools/compare_detectors.py PYTHON_WITH_MXNET [MODEL...]

MXNet writes the checkpoints, with seeded weights. Each converted file runs at two sizes, neither its own.
"""

import os
import subprocess
import sys
import tempfile

import numpy as np

from libraries.seeded import noise, seed_weights

MODELS = "ssd_512_mobilenet1.0_voc", "yolo3_mobilenet0.25_voc", "faster_rcnn_resnet50_v1b_voc"
SHAPES = (1, 3, 320, 416), (1, 3, 384, 288)


def write_with_mxnet(name, prefix):
    import gluoncv
    import mxnet as mx

    images = [mx.nd.array(noise("image", shape)) for shape in SHAPES]
    net = gluoncv.model_zoo.get_model(name, pretrained_base=False)
    seed_weights(mx, net, images[0], gain=0.7 if "rcnn" in name else 1.2).hybridize()
    np.save(prefix, [np.concatenate([part.asnumpy()[0] for part in net(image)], 1) for image in images])
    net.export(prefix)


def worst_difference(got, want):
    """Rows are class, score and corners. Each is held against the nearest, since close scores may swap."""
    distances = (np.abs(got[:, None] - want) / np.abs(want).max(0).clip(1)).max(2)
    return max(distances.min(0).max(), distances.min(1).max())


def main(mxnet_python, *names):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    faults = 0
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            prefix, unfused = f"{folder}/net", os.environ | {"MXNET_SUBGRAPH_BACKEND": "NONE"}
            subprocess.run([mxnet_python, __file__, "--child", name, prefix], env=unfused, check=True)
            command = ["-m", "mxops", "convert", prefix, "-o", f"{prefix}.onnx", "--shape", "1,3,352,352"]
            subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
            session = onnxruntime.InferenceSession(f"{prefix}.onnx")
            for shape, want in zip(SHAPES, np.load(f"{prefix}.npy")):
                got = np.concatenate(
                    [part[0] for part in session.run(None, {"data": noise("image", shape)})], 1
                )
                count, error = (
                    (want[:, 0] >= 0).sum(),
                    worst_difference(got[got[:, 0] >= 0], want[want[:, 0] >= 0]),
                )
                faults += not (error < 1e-3 and count == (got[:, 0] >= 0).sum())
                print(f"{name} at {shape[2:]}: {count} boxes, off by at most {error:.1e}", flush=True)
    return faults


if __name__ == "__main__":
    sys.exit(write_with_mxnet(*sys.argv[2:]) if sys.argv[1] == "--child" else main(*sys.argv[1:]))
