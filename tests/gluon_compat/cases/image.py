import random as python_random

import numpy as np

from differential import Cases, given, integers, uniform

cases = Cases()


def pixels(*shape):
    return integers(0, 256, *shape)


def call(name, image, **attributes):
    """MXNet passes the head gradient straight through most of these, whatever they compute."""
    cases.operator(f"image.{name}", image, grad=name in ("normalize", "crop"), **attributes)


for dtype in ("uint8", "float32", "float64"):
    image = pixels(3, 4, 3).astype(dtype)
    call("to_tensor", image)
    call("crop", image, x=1, y=0, width=2, height=3)
    call("flip_left_right", image)
    # MXNet does not write the middle line of an odd size.
    call("flip_top_bottom", pixels(4, 3, 1).astype(dtype))
    call("random_flip_left_right", given([[[1], [1]], [[2], [2]]]).astype(dtype))
    call("random_flip_top_bottom", given([[[1], [2]], [[1], [2]]]).astype(dtype))
    call("random_lighting", image, alpha_std=0)
for dtype in ("uint8", "float32"):
    image = pixels(3, 4, 3).astype(dtype)
    call("adjust_lighting", image, alpha=(0.3, -2, 5))
    call("random_saturation", image, min_factor=1, max_factor=1)
    call("random_saturation", pixels(2, 2, 1).astype(dtype), min_factor=0.5, max_factor=0.5)
    call("random_color_jitter", image, brightness=1e-12, contrast=1e-12, saturation=1e-12, hue=0)
    for factor in (0.3, 1.5):
        call("random_brightness", image, min_factor=factor, max_factor=factor)
        call("random_contrast", image, min_factor=factor, max_factor=factor)
call("random_contrast", pixels(2, 2, 1), min_factor=0.5, max_factor=0.5)
for factor in (0, 0.1, 0.5, 1.3, -0.2):
    call("random_hue", pixels(4, 4, 3), min_factor=factor, max_factor=factor)
call("random_hue", uniform(0, 1, 2, 2, 3), min_factor=0.2, max_factor=0.2, looseness=5)
for shape in ((2, 2, 3, 5), (2, 2)):
    call("to_tensor", pixels(*shape))
for shape in ((2, 2), (1, 2, 2, 3), (2, 2, 2)):
    call("flip_left_right", pixels(*shape))
call("crop", pixels(2, 3, 4, 1), x=2, y=1, width=2, height=1)
call("crop", pixels(3, 4, 1), x=3, y=1, width=2, height=1)
call("crop", pixels(3, 4, 1), x=0, y=0, width=0, height=1)
for shape in ((3, 2, 2), (2, 3, 2, 2), (1, 2, 2), (2, 2, 2), (3, 2)):
    call("normalize", pixels(*shape), mean=(1, 2, 3), std=(4, 5, 6))
    call("normalize", pixels(*shape), mean=0.5, std=2)
call("normalize", pixels(3, 2, 2))

for interp in range(6):
    for size in ((4, 3), (3, 5), (11, 7), (5, 8)):
        for dtype in ("uint8", "float32"):
            call("resize", pixels(6, 8, 1 if size[0] > 4 else 3).astype(dtype), size=size, interp=interp)
for size, keep_ratio in (
    (5, True),
    (5, False),
    ((3, 2), True),
    ((8, 6), False),
    (0, False),
    ((1, 2, 3), False),
):
    call("resize", pixels(6, 8, 1), size=size, keep_ratio=keep_ratio)
call("resize", pixels(2, 5, 3, 2), size=2, keep_ratio=True)
call("resize", pixels(2, 5, 3, 2).astype("uint8"), size=4)
call("resize", pixels(4, 4), size=2)
call("resize", pixels(4, 4, 1), size=2, interp=9)
for interp in (0, 1):
    call("resize", pixels(4, 4, 1).astype("int32"), size=3, interp=interp)


def transform(subject, *arguments):
    return {"subject": subject, "arguments": arguments}


def make(mx, subject, arguments):
    python_random.seed(1)
    return getattr(mx.gluon.data.vision.transforms, subject)(*arguments)


def photo(mx, random):
    return mx.nd.array(random.randint(0, 256, (6, 8, 3)), dtype="uint8")


@cases.each(
    transform("Cast"),
    transform("Cast", "float16"),
    transform("ToTensor"),
    transform("Resize", 3),
    transform("Resize", 3, True),
    transform("Resize", (2, 5), False, 0),
    transform("CropResize", 1, 2, 4, 3),
    transform("CropResize", 1, 2, 4, 3, (3, 2), 1),
    transform("RandomBrightness", 0),
    transform("RandomContrast", 0),
    transform("RandomSaturation", 0),
    transform("RandomLighting", 0),
    transform("RandomColorJitter", 1e-12),
    hybridize=[False, True],
)
def hybrid_transforms(mx, random, subject, arguments, hybridize):
    block = make(mx, subject, arguments)
    block.hybridize(hybridize)
    return block(photo(mx, random)), repr(block)


@cases.each(transform("RandomFlipLeftRight"), transform("RandomFlipTopBottom"), transform("RandomHue", 0.3))
def transforms_that_keep_grey(mx, random, subject, arguments):
    return make(mx, subject, arguments)(mx.nd.full((2, 2, 3), 90))


@cases.each(
    *(transform("CenterCrop", size) for size in (3, (3, 2), 7, (12, 4))),
    *(transform("CenterCrop", 7, interpolation) for interpolation in (0, 9, 10, 11)),
    transform("RandomResizedCrop", 3),
    transform("RandomResizedCrop", (2, 3), 0.5),
    transform("RandomResizedCrop", 2, (0.2, 0.6), (0.5, 2), 9),
    transform("RandomResizedCrop", 2, (4, 5)),
)
def crops(mx, random, subject, arguments):
    block, image = make(mx, subject, arguments), photo(mx, random).astype("float32")[:, :, :1]
    return [block(image) for _ in range(3)]


@cases.each(
    transform("Normalize"),
    transform("Normalize", (0.1, 0.2, 0.3), (1, 2, 3)),
    *(transform("Rotate", angle) for angle in (90, -30)),
    *(transform("Rotate", angle, *zooms) for angle in (25, -110) for zooms in ((True, False), (False, True))),
    transform("Rotate", 30, True, True),
    transform("RandomRotation", (10, 80)),
    transform("RandomRotation", (-40, 0), True, False, 0.7),
    transform("RandomRotation", (10, 80), False, False, 0),
    transform("RandomRotation", (10, 10)),
    transform("RandomRotation", (0, 10), False, False, 2),
    shape=[(3, 3, 4), (2, 3, 4, 2)],
)
def tensor_transforms(mx, random, subject, arguments, shape):
    return make(mx, subject, arguments)(mx.nd.array(random.rand(*shape)))


@cases.each(
    {"shape": (2, 1, 3, 3), "angles": [20, 70]},
    {"shape": (2, 1, 3, 3), "angles": [20, 70, 5]},
    {"shape": (1, 3, 3), "angles": [20]},
    {"shape": (3, 3), "angles": [20]},
    {"shape": (1, 1, 3, 3), "angles": [20], "dtype": "uint8"},
)
def Rotate__by_array(mx, random, shape, angles, dtype="float32"):
    return make(mx, "Rotate", [mx.nd.array(angles)])(mx.nd.array(random.rand(*shape), dtype=dtype))


@cases.each(p=[0, 0.5, 1])
def RandomApply(mx, random, p):
    block = make(mx, "RandomApply", [make(mx, "Cast", ["int32"]), p])
    return [np.dtype(block(mx.nd.ones(1)).dtype).name for _ in range(8)], repr(block)


@cases.each()
def Compose(mx, random):
    steps = [("Resize", [5]), ("CenterCrop", [4]), ("ToTensor", []), ("Normalize", [0.5, 0.25])]
    block = make(mx, "Compose", [[make(mx, *step) for step in steps]])
    return block(photo(mx, random)), repr(block), len(block)


@cases.each()
def Compose__with_a_function(mx, random):
    return make(mx, "Compose", [[make(mx, "Cast", []), lambda image: image[0] * 2]])(photo(mx, random))
