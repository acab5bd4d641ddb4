"""Records, mx.image and the iterators over images."""

import itertools
import json
import random as python_random
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np

from differential import HERE, Cases, integers

cases = Cases()
PICTURES = HERE / "pictures"
MAGIC = bytes.fromhex("0a23d7ce")
_SCRATCH = tempfile.TemporaryDirectory()


def new_folder():
    return Path(tempfile.mkdtemp(dir=_SCRATCH.name))


def png(pixels):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width, channels = pixels.shape
    head = struct.pack(">IIBBBBB", width, height, 8 * pixels.itemsize, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels), 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def noise(random, *shape):
    return random.randint(0, 256, shape).astype("uint8")


def picture(mx, random, dtype="uint8", shape=(7, 10, 3)):
    python_random.seed(random.randint(1000))
    return mx.nd.array(noise(random, *shape), dtype=dtype)


def write_records(mx, contents, label=float):
    stem = new_folder() / "data"
    writer = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w")
    for key, content in enumerate(contents):
        writer.write_idx(key, mx.recordio.pack((0, label(key), key, 0), content))
    writer.close()
    Path(f"{stem}.lst").write_text("".join(f"{key}\t{key * 2}\t{-key}\tx\n" for key in range(len(contents))))
    return stem


def write_images(mx, random, count=10, label=float, channels=3):
    python_random.seed(0)
    images = [noise(random, 8 + key % 3, 11 - key % 2 * 4, channels) for key in range(count)]
    return write_records(mx, list(map(png, images)), label)


def epochs(iterator, count=3, with_data=False):
    answer = []
    for _ in range(count):
        answer.append([[b.label[0].asnumpy(), b.pad, with_data and b.data[0].asnumpy()] for b in iterator])
        iterator.reset()
    return answer


@cases.each(key_type=[int, str])
def MXIndexedRecordIO(mx, random, key_type):
    records = [b"", b"a", b"abcde", MAGIC, MAGIC * 3, b"a" + MAGIC, b"abcd" + MAGIC + b"e" + MAGIC]
    index, data = new_folder() / "a.idx", new_folder() / "a.rec"
    writer = mx.recordio.MXIndexedRecordIO(str(index), str(data), "w", key_type)
    for key, record in zip([5, 3, 9, 0, 3, 7, 1], records):
        writer.write_idx(key, record)
    end = writer.tell()
    writer.close()
    reader = mx.recordio.MXIndexedRecordIO(str(index), str(data), "r", key_type)
    in_order = [record.hex() for record in iter(reader.read, None)]
    reader.reset()  # MXNet reads nothing more once it has met the end
    after_key = [reader.read_idx(key_type(3)).hex(), reader.read().hex()]
    reader.seek(key_type(9))
    return (
        data.read_bytes().hex(),
        index.read_text(),
        end,
        reader.keys,
        reader.idx,
        in_order,
        after_key,
        reader.read().hex(),
    )


@cases.each(flag=["r", "w", "a"], use=["read", "write", "text"], name=["data.rec", "no/such.rec"])
def MXRecordIO(mx, random, flag, use, name):
    file = mx.recordio.MXRecordIO(str(write_records(mx, [b"x"]).parent / name), flag)
    return repr(file.read() if use == "read" else file.write(b"a" if use == "write" else "a"))


@cases.each(label=[3, 2.5, [1], [], (1, 2.5), [[1, 2], [3, 4]]])
def pack(mx, random, label):
    record = mx.recordio.pack(mx.recordio.IRHeader(7, label, 2**40, 3), b"abc")
    return record.hex(), repr(mx.recordio.unpack(record))


@cases.each(name=sorted(path.name for path in PICTURES.iterdir()), flag=[0, 1])
def _cvimread(mx, random, name, flag):
    pixels = mx.image.imread(str(PICTURES / name), flag)
    return pixels.shape, pixels[::3, ::3]


@cases.each(name=["absent.png", "../refusals.py"])
def imread(mx, random, name):
    return mx.image.imread(str(PICTURES / name))


@cases.each(
    form=["bytes", "bytearray", "numpy", "nd", "str", "empty", "junk", "16 bits"], to_rgb=[True, False]
)
def _cvimdecode(mx, random, form, to_rgb):
    content = png(noise(random, 2, 3, 3))
    buffer = {
        "bytes": content,
        "bytearray": bytearray(content),
        "numpy": np.frombuffer(content, "uint8"),
        "nd": mx.nd.array(list(content), dtype="uint8"),
        "str": "text",
        "empty": b"",
        "junk": b"junk",
        "16 bits": png(random.randint(0, 65536, (2, 3, 3)).astype(">u2")),
    }[form]
    return mx.image.imdecode(buffer, to_rgb=to_rgb)


for dtype in ("uint8", "float32"):
    source = integers(0, 256, 4, 5, 3).astype(dtype)
    for interp in range(5):
        cases.operator("_cvimresize", source, w=3, h=6, interp=interp, grad=False)
    for fill in ({}, {"value": 7.5}, {"values": (300, 2.5, -1)}, *({"type": kind} for kind in range(1, 5))):
        cases.operator("_cvcopyMakeBorder", source, top=1, bot=0, left=6, right=2, grad=False, **fill)


@cases.each(
    *({"subject": "resize_short", "args": (size, interp)} for size in (4, 9) for interp in (1, 2, 5, 9, 10)),
    *(
        {"subject": crop, "args": (size,)}
        for crop in ("center_crop", "random_crop")
        for size in ((3, 4), (12, 5))
    ),
    *(
        {"subject": "random_size_crop", "args": ((3, 4), area, (0.5, 2))}
        for area in (0.2, (0.1, 0.4), (3, 4))
    ),
    {"subject": "fixed_crop", "args": (1, 2, 4, 3)},
    {"subject": "fixed_crop", "args": (1, 2, 4, 3, (2, 5))},
    {"subject": "fixed_crop", "args": (8, 5, 4, 4)},
    {"subject": "imresize", "args": (4, 3)},
    {"subject": "copyMakeBorder", "args": (1, 0, 0, 2)},
    dtype=["uint8", "float32"],
)
def function(mx, random, subject, args, dtype):
    return getattr(mx.image, subject)(picture(mx, random, dtype), *args)


@cases.each()
def scale_down(mx, random):
    sizes = [(640, 480), (720, 120), (360, 1000), (33, 47), (10, 10)]
    return [mx.image.scale_down(*pair) for pair in itertools.product(sizes, sizes)]


@cases.each(sizes=[(), (4, 4, 8, 8), (4, 4, 2, 2), (4, 4, 2, 8), (4, 4, 4, 8)])
def _get_interp_method(mx, random, sizes):
    return mx.image.image._get_interp_method(9, sizes)


@cases.each(std=[None, 2])
def color_normalize(mx, random, std):
    image = picture(mx, random, "float32", (2, 2, 3))
    return mx.image.color_normalize(image, mx.nd.array([1, 2, 3]), std), image


# MXNet's grid is in float32.
@cases.each(
    {"subject": "imrotate", "angle": 30},
    {"subject": "random_rotate", "angle": (-40, 60)},
    shape=[(2, 4, 5), (2, 1, 4, 5)],
    zooms=[(False, False), (True, False), (False, True), (True, True)],
    looseness=5,
)
def rotation(mx, random, subject, angle, shape, zooms):
    return getattr(mx.image, subject)(picture(mx, random, "float32", shape), angle, *zooms)


@cases.each(
    {"subject": "ResizeAug", "args": (3,)},
    {"subject": "ForceResizeAug", "args": ((3, 4), 1)},
    {"subject": "RandomCropAug", "args": ((3, 2),)},
    {"subject": "CenterCropAug", "args": ((3, 2),)},
    {"subject": "RandomSizedCropAug", "args": ((3, 2), 0.3, (0.5, 2))},
    *(
        {"subject": f"{kind}JitterAug", "args": (0.5,)}
        for kind in ("Brightness", "Contrast", "Saturation", "Hue")
    ),
    {"subject": "ColorJitterAug", "args": (0.3, 0.4, 0.5)},
    {"subject": "ColorNormalizeAug", "args": ([1, 2, 3], None)},
    {"subject": "RandomGrayAug", "args": (0.7,)},
    {"subject": "HorizontalFlipAug", "args": (0.7,)},
    {"subject": "CastAug", "args": ("float16",)},
)
def augmenter(mx, random, subject, args):
    step = getattr(mx.image, subject)(*args)
    images = [picture(mx, random, "float32", (4, 5, 3)) for _ in range(2)]
    return step.dumps(), [step(image) for image in images], images[0]


@cases.each(subject=["SequentialAug", "RandomOrderAug"])
def chain(mx, random, subject):
    steps = getattr(mx.image, subject)([mx.image.RandomCropAug((4, 4)), mx.image.ResizeAug(5, 1)])
    image = picture(mx, random)
    return steps.dumps(), [steps(image) for _ in range(3)]


COLOURS = {
    "brightness": 0.2,
    "contrast": 0.3,
    "saturation": 0.4,
    "hue": 0.1,
    "pca_noise": 0.5,
    "rand_gray": 0.3,
}


@cases.each(
    {},
    {"resize": 6, "rand_crop": True, "rand_mirror": True, "mean": True},
    {"rand_crop": True, "rand_resize": True, "std": True, "inter_method": 10} | COLOURS,
    {"rand_resize": True},
    {"mean": [1, 2, 3]},
)
def CreateAugmenter(mx, random, **options):
    steps = mx.image.CreateAugmenter((3, 4, 5), **options)
    return json.dumps([step.dumps() for step in steps]), mx.image.SequentialAug(steps)(picture(mx, random))


@cases.each(
    {"subject": "DetHorizontalFlipAug", "args": (0.5,)},
    {"subject": "DetRandomCropAug", "args": ()},
    {"subject": "DetRandomCropAug", "args": (0.6, (0.4, 2.5), (0.3, 0.4), 0.7, 5)},
    {"subject": "DetRandomCropAug", "args": (0, 1, (0.9, 3))},
    {"subject": "DetRandomPadAug", "args": ()},
    {"subject": "DetRandomPadAug", "args": ((0.3, 3), (1.2, 1.6), 2, (1, 2, 3))},
    {"subject": "CreateMultiRandCropAugmenter", "args": ([0.1, 0.5, 0.9], (0.5, 2), (0.1, 1), 0.3, 20, 0.3)},
    {"subject": "CreateMultiRandCropAugmenter", "args": ([0.1, 0.5, 0.9], [(1, 2), (1, 2)])},
)
def box_augmenter(mx, random, subject, args):
    step, image = getattr(mx.image, subject)(*args), picture(mx, random, shape=(23, 31, 3))
    label = np.array([[0, 0.1, 0.2, 0.5, 0.6, 7], [1, 0.4, 0.3, 0.9, 1, 8], [2, 0.7, 0, 0.8, 0.1, 9]])
    results = [step(image, label.copy()) for _ in range(20)]
    return step.dumps(), [(new.shape, int(new.asnumpy().sum()), boxes) for new, boxes in results]


@cases.each(
    last_batch_handle=["pad", "discard", "roll_over"],
    batch_size=[4, 5, 15],
    order=["stream", "index", "shuffle", "part", "list"],
)
def ImageIter(mx, random, order, **options):
    stem = write_images(mx, random)
    options |= {} if order == "stream" else {"path_imgidx": f"{stem}.idx"}
    options |= {
        "shuffle": {"shuffle": True},
        "part": {"num_parts": 1 + (options["batch_size"] < 6), "part_index": options["batch_size"] < 6},
        "list": {"path_imglist": f"{stem}.lst", "label_width": 2, "dtype": "int32"},
    }.get(order, {})
    iterator = mx.image.ImageIter(data_shape=(3, 2, 2), path_imgrec=f"{stem}.rec", **options)
    return iterator.provide_data, iterator.provide_label, epochs(iterator, 4)


@cases.each(listing=["file", "memory", "none"], channels=[3, 1])
def ImageIter__files(mx, random, listing, channels):
    path, rows = new_folder() / "a.lst", [[1, "mode_RGB.png"], [[2], "mode_L.jpg"], [3.5, "mode_P.png"]]
    path.write_text("7\t1\tmode_RGB.png\n2\t0.5\tmode_L.jpg\n")
    source = {"file": {"path_imglist": str(path)}, "memory": {"imglist": rows}, "none": {}}[listing]
    python_random.seed(0)
    iterator = mx.image.ImageIter(2, (channels, 2, 3), path_root=str(PICTURES), rand_crop=True, **source)
    return epochs(iterator, 2, with_data=True)


def boxes(key):
    return [3, 5, 0] + [key, 0.1, 0.2, 0.6, 0.7, 1, 0.5, 0.5, 0.5, 0.9] * (1 + key % 3)


@cases.each(
    {},
    {"last_batch_handle": "roll_over"},
    {"resize": 12, "rand_crop": 0.8, "rand_pad": 0.5, "rand_mirror": True, "mean": True, "std": True}
    | COLOURS,
)
def ImageDetIter(mx, random, **options):
    stem = write_images(mx, random, 5, boxes)
    iterator = mx.image.ImageDetIter(2, (3, 2, 3), f"{stem}.rec", **options)
    return iterator.provide_label, [step.dumps() for step in iterator.auglist], epochs(iterator, 2, True)


@cases.each(label_shape=[(5, 5), (1, 5), (5, 6)])
def ImageDetIter__reshape(mx, random, label_shape):
    stem = write_images(mx, random, 3, boxes)
    first, second = (mx.image.ImageDetIter(2, (3, 2, 3), f"{stem}.rec") for _ in range(2))
    first.reshape(label_shape=label_shape)
    return first.sync_label_shape(second).provide_label, second.next().label


@cases.each(flag=[0, 1])
def ImageRecordDataset(mx, random, flag):
    path = f"{write_images(mx, random, 3, lambda key: [key, 1] if key else 0.5)}.rec"
    dataset = mx.gluon.data.vision.ImageRecordDataset(path, flag, lambda image, label: (image[:2], label))
    return len(dataset), list(dataset), dataset[-1], len(mx.gluon.data.RecordFileDataset(path)[1])


@cases.each(flag=[0, 1])
def ImageFolderDataset(mx, random, flag):
    root = new_folder()
    for name in ("dog/b.png", "dog/a.PNG", "cat/z.jpeg", "cat/notes.txt", "bird/x.gif", "loose.png"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(png(noise(random, 2, 2, 3)))
    dataset = mx.gluon.data.vision.ImageFolderDataset(str(root), flag)
    return dataset.synsets, [Path(path).name for path, _ in dataset.items], list(dataset)


def record_iterator(mx, stem, kind="ImageRecordIter", **options):
    options = {"path_imgrec": "{}.rec", "data_shape": (3, 4, 5), "batch_size": 4} | options
    options = {key: value.format(stem) if isinstance(value, str) else value for key, value in options.items()}
    return getattr(mx.io, kind)(**options)


@cases.each(
    {},
    {"batch_size": 5, "data_name": "x", "label_name": "y"},
    {"batch_size": "4", "path_imgrec": "{0}.rec;{0}.rec"},
    *({"batch_size": 1, "num_parts": 3, "part_index": part} for part in range(3)),
    *({"batch_size": 1, "num_parts": 4, "part_index": part, "path_imgidx": "{}.idx"} for part in (1, 3)),
    {"path_imglist": "{}.lst"},
    {"path_imglist": "{}.lst", "label_width": 2},
    {"label_width": 2},
    {"path_imgrec": "absent.rec"},
    {"dtype": "float16"},
    {"data_shape": (4, 5)},
    {"random_resized_crop": True, "rand_crop": True},
)
def ImageRecordIter(mx, random, **options):
    iterator = record_iterator(mx, write_images(mx, random), **options)
    first, *later = epochs(iterator)
    # MXNet reuses its buffers without clearing `pad`, so later epochs may show an old one.
    later = [[label for label, *_ in epoch] for epoch in later]
    return repr(iterator.provide_data + iterator.provide_label), first, later


@cases.each(
    {},
    {"mirror": True},
    *({"resize": 6, "inter_method": method} for method in (0, 1, 2, 3, 4, 9)),
    {"data_shape": (1, 4, 5), "mean_r": 3},
    {"data_shape": (4, 4, 5), "mean_a": 3, "std_a": 2},
    {"data_shape": (3, 11, 9)},
    {"data_shape": (3, 11, 3), "pad": 2, "fill_value": 9},
    {"mean_r": 120, "mean_g": 110.5, "mean_b": -3, "std_r": 50, "std_b": 2, "scale": 0.5},
    {"mean_img": "{}.mean"},
    {"mean_img": "{}.mean", "scale": 0.5, "mean_r": 4, "mirror": True},
    {"min_crop_size": 6, "max_crop_size": 6},
    {"rotate": 25, "data_shape": (3, 7, 7)},
    {"rotate_list": "90"},
    {"min_random_scale": 1.5, "max_random_scale": 1.5, "max_img_size": 12},
    {"min_aspect_ratio": 0.6, "max_aspect_ratio": 0.6, "rotate": 10},
    {"min_img_size": 12, "data_shape": (3, 12, 2), "fill_value": 0},
    {"random_resized_crop": True},
    {"kind": "ImageRecordUInt8Iter", "mirror": True, "mean_r": 9},
    {"kind": "ImageRecordInt8Iter", "mean_r": 99.6, "std_r": 2},
    {"dtype": "uint8"},
)
def ImageRecordIter__pixels(mx, random, **options):
    stem = write_images(mx, random, 2, channels=4)
    return record_iterator(mx, stem, batch_size=2, **options).next().data[0].asnumpy()


# OpenCV rounds the cubic weights, which moves a pixel by up to one step in 255.
@cases.each(looseness=2000)
def ImageRecordIter__cubic_rotation(mx, random):
    iterator = record_iterator(mx, write_images(mx, random), rotate=25, inter_method=2, data_shape=(3, 7, 7))
    return iterator.next().data[0].asnumpy()


@cases.each()
def ImageRecordIter__orientation(mx, random):
    stem = write_records(
        mx, [(PICTURES / name).read_bytes() for name in ("exif3.jpg", "exif6.jpg", "exif6.png")]
    )
    return record_iterator(mx, stem, batch_size=3).next().data[0].asnumpy()
