import gzip
import pickle
import struct
import tarfile

import numpy as np
import pytest

import mxops.gluon_compat as mx

nd, data = mx.nd, mx.gluon.data
vision, transforms = data.vision, data.vision.transforms
DIGITS = np.random.RandomState(0).randint(0, 256, (3, 28, 28), dtype="uint8")
PHOTOS = np.random.RandomState(1).randint(0, 256, (2, 3, 32, 32), dtype="uint8")
IMAGES, LABELS = (
    struct.pack(">4I", 2051, 3, 28, 28) + DIGITS.tobytes(),
    struct.pack(">2I3B", 2049, 3, 7, 8, 9),
)


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(0)


def write_digits(folder, part="train", suffix=".gz"):
    for name, content in (("images-idx3", IMAGES), ("labels-idx1", LABELS)):
        (folder / f"{part}-{name}-ubyte{suffix}").write_bytes(gzip.compress(content) if suffix else content)


def write_photos(path, *labels):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"".join(bytes(labels) + photo.tobytes() for photo in PHOTOS))


@pytest.mark.parametrize("kind,train,suffix", [(vision.MNIST, True, ".gz"), (vision.FashionMNIST, False, "")])
def test_digits_are_read(tmp_path, kind, train, suffix):
    write_digits(tmp_path, "train" if train else "t10k", suffix)
    dataset = kind(tmp_path, train)
    image, label = dataset[1]
    assert len(dataset) == 3 and image.dtype == np.uint8 and type(label) is np.int32 and label == 8
    np.testing.assert_array_equal(image.asnumpy(), DIGITS[1, :, :, None])
    assert kind(tmp_path, train, lambda image, label: label + 1)[2] == 10


def test_digits_load_as_tensors(tmp_path):
    write_digits(tmp_path)
    ((images, labels),) = data.DataLoader(vision.MNIST(tmp_path).transform_first(transforms.ToTensor()), 3)
    np.testing.assert_array_equal(images.asnumpy(), DIGITS[:, None] / np.float32(255))
    assert labels.dtype == np.int32 and labels.asnumpy().tolist() == [7, 8, 9]


@pytest.mark.parametrize("place", ["root", "folder", "archive"])
def test_cifar10_is_read(tmp_path, place):
    folder = tmp_path / {"root": "", "folder": "cifar-10-batches-bin", "archive": "elsewhere"}[place]
    for number in range(1, 6):
        write_photos(folder / f"data_batch_{number}.bin", number)
    if place == "archive":
        with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
            archive.add(folder, "cifar-10-batches-bin")
    dataset = vision.CIFAR10(tmp_path)
    assert [label for _, label in dataset] == [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    np.testing.assert_array_equal(dataset[3][0].asnumpy(), PHOTOS[1].transpose(1, 2, 0))


def test_cifar100_has_two_labels(tmp_path):
    write_photos(tmp_path / "test.bin", 4, 77)
    assert [vision.CIFAR100(tmp_path, fine, train=False)[0][1] for fine in (False, True)] == [4, 77]


@pytest.mark.parametrize(
    "kind,name", [(vision.MNIST, "train-labels-idx1-ubyte.gz"), (vision.CIFAR100, "train.bin")]
)
def test_missing_files_are_named(tmp_path, kind, name):
    with pytest.raises(FileNotFoundError) as error:
        kind(tmp_path / "absent")
    assert name in str(error.value) and str(tmp_path / "absent") in str(error.value)


@pytest.mark.parametrize(
    "kind,name,content",
    [
        (vision.MNIST, "train-images-idx3-ubyte.gz", b"<html>"),
        (vision.MNIST, "train-images-idx3-ubyte.gz", gzip.compress(IMAGES)[:99]),
        (vision.MNIST, "train-images-idx3-ubyte", IMAGES[:-1]),
        (vision.MNIST, "train-images-idx3-ubyte", LABELS),
        (vision.MNIST, "train-labels-idx1-ubyte", struct.pack(">2IB", 2049, 1, 0)),
        (vision.CIFAR100, "train.bin", bytes(3073)),
        (vision.CIFAR100, "cifar-100-binary.tar.gz", b"<html>"),
    ],
    ids=range(7),
)
def test_damaged_files_are_named(tmp_path, kind, name, content):
    write_digits(tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=name):
        kind(tmp_path)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(
    "kind,axis", [(transforms.RandomFlipTopBottom, 0), (transforms.RandomFlipLeftRight, 1)]
)
def test_half_of_the_images_are_flipped_with_their_middle_line(kind, axis, hybridize):
    image, block = np.arange(9).reshape(3, 3, 1), kind()
    block.hybridize(hybridize)
    results = [block(nd.array(image)).asnumpy().tolist() for _ in range(200)]
    flipped = results.count(np.flip(image, axis).tolist())
    assert 75 < flipped < 125 and results.count(image.tolist()) == 200 - flipped


def test_no_saturation_gives_the_luma():
    grey = nd.image.random_saturation(nd.array(np.eye(3)[None]), 0, 0).asnumpy()
    np.testing.assert_allclose(grey[0], np.repeat([[0.299], [0.587], [0.114]], 3, 1), rtol=1e-6)


@pytest.mark.parametrize("make", [transforms.RandomBrightness, transforms.RandomColorJitter])
def test_brightness_factors_fill_their_range(make):
    block = make(0.4)
    factors = [block(nd.ones((1, 1, 1))).asscalar() for _ in range(200)]
    assert 0.6 <= min(factors) < 0.65 and 1.35 < max(factors) <= 1.4


def test_color_jitter_turns_the_hue_both_ways():
    block = transforms.RandomColorJitter(hue=0.1)
    colours = np.array([block(nd.array([[[255, 0, 0]]])).asnumpy().ravel() for _ in range(200)])
    np.testing.assert_allclose(colours.max(0), [255, 153, 153], rtol=0.1)


def test_lighting_has_the_given_deviation():
    block = transforms.RandomLighting(0.1)
    shifts = [block(nd.zeros((1, 1, 3))).asnumpy()[0, 0, 0] for _ in range(400)]
    assert np.std(shifts) == pytest.approx(3.17, rel=0.12)


def test_color_jitter_of_nothing_changes_nothing():
    assert transforms.RandomColorJitter()(nd.array([[[1, 2, 3]]])).asnumpy().tolist() == [[[1, 2, 3]]]


def test_crop_resize_is_linear_by_default():
    image = nd.arange(16).reshape(4, 4, 1)
    assert transforms.CropResize(0, 0, 2, 2, size=1)(image).asscalar() == 2.5


def test_crop_refuses_a_negative_corner():
    with pytest.raises(mx.MXNetError, match="do not fit"):
        nd.image.crop(nd.ones((4, 4, 1)), -1, 0, 2, 2)


def test_a_pipeline_can_be_pickled_for_spawned_workers():
    steps = [transforms.CenterCrop(2), transforms.ToTensor(), transforms.Normalize(1, 2)]
    dataset = data.ArrayDataset(nd.zeros((2, 3, 3, 3))).transform_first(transforms.Compose(steps))
    assert len(steps) == 3
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(dataset))[1].asnumpy(), np.full((3, 2, 2), -0.5))


def test_the_loader_shows_hooks_and_subclasses_single_images():
    seen = []

    class Noting(transforms.ToTensor):
        def hybrid_forward(self, F, x):
            seen.append(x.shape)
            return x

    hooked = transforms.ToTensor()
    hooked.register_forward_pre_hook(lambda block, inputs: seen.append(inputs[0].shape))
    for block in (Noting(), transforms.Compose([transforms.Cast(), hooked])):
        list(data.DataLoader(data.ArrayDataset(nd.ones((2, 4, 4, 3))).transform_first(block), 2))
    assert seen == [(4, 4, 3)] * 4
