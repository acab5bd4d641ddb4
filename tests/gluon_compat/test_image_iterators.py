"""What the differential cases cannot compare: random augmentations, and where MXNet's iterators misbehave."""

import os

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat._formats import pictures
from mxops.gluon_compat.io import _image_steps

from cases.image_files import boxes, png, write_images, write_records


@pytest.fixture(scope="module")
def ramp():
    """Red is 4 x, green 4 y, and blue 100."""
    y, x = np.mgrid[:40, :60]
    return f"{write_records(mx, [png(np.dstack([4 * x, 4 * y, 0 * x + 100]).astype('uint8'))] * 300)}.rec"


@pytest.fixture(scope="module")
def ten():
    return f"{write_images(mx, np.random.RandomState(0))}.rec"


def iterate(path, batch_size=4, **options):
    return mx.io.ImageRecordIter(path_imgrec=path, data_shape=(3, 20, 20), batch_size=batch_size, **options)


def pixels(iterator):
    return iterator.next().data[0].asnumpy()


def labels(iterator):
    return [int(label) for batch in iterator for label in batch.label[0].asnumpy()]


# The least and the most that MXNet 1.9.1 gave in 200 draws, for a pixel that was (152, 80, 100).
@pytest.mark.parametrize(
    "options,channel,least,most",
    [
        ({"brightness": 0.5}, 0, 76, 227),
        ({"contrast": 0.5}, 0, 121, 183),
        ({"saturation": 0.5}, 0, 123, 181),
        ({"random_h": 30}, 2, 80, 152),
        ({"random_s": 50}, 1, 59, 101),
        ({"random_l": 50}, 0, 93, 189),
        ({"rand_mirror": True}, 0, 84, 152),
        ({"max_random_contrast": 0.5, "mean_r": 50, "scale": 2, "std_r": 4}, 0, 26, 76.4),
        ({"max_random_illumination": 20, "scale": 2, "std_r": 4}, 0, 66, 85.8),
    ],
)
def test_colours_range_as_in_mxnet(ramp, options, channel, least, most):
    values = pixels(iterate(ramp, 300, **options))[:, channel, 10, 18]
    assert [values.min(), values.max()] == pytest.approx([least, most], abs=0.08 * (most - least))


def test_pca_noise_follows_the_first_component(ramp):
    values = pixels(iterate(ramp, 300, pca_noise=0.5))[:, :, 10, 18]
    assert values.std(0) == pytest.approx([16] * 3, rel=0.15)


# The same, for the x of a crop's first pixel, and for how far x goes along its first row.
@pytest.mark.parametrize(
    "options,lefts,widths",
    [
        ({"rand_crop": True}, (0, 40), (19, 19)),
        ({"min_crop_size": 10, "max_crop_size": 30}, (15.2, 25), (9, 28.5)),
        ({"min_random_scale": 0.6, "max_random_scale": 2}, (12.8, 24.8), (9.5, 31.8)),
        ({"max_aspect_ratio": 0.4}, (18, 22), (15.2, 22.8)),
        ({"max_shear_ratio": 0.3}, (17, 23), (19, 19)),
        ({"max_rotate_angle": 30}, (16.2, 26.2), (16.5, 19)),
        (
            {
                "random_resized_crop": 1,
                "min_random_area": 0.1,
                "min_aspect_ratio": 1.2,
                "max_aspect_ratio": 1.5,
            },
            (0, 44),
            (12, 56),
        ),
    ],
)
def test_windows_range_as_in_mxnet(ramp, options, lefts, widths):
    row = pixels(iterate(ramp, 300, **options))[:, 0, 0] / 4
    for values, (least, most) in ((row[:, 0], lefts), (row[:, -1] - row[:, 0], widths)):
        assert [values.min(), values.max()] == pytest.approx([least, most], abs=0.1 * (most - least))


def test_draws_depend_on_the_seed_and_not_on_the_threads(ramp):
    def draw(**options):
        return pixels(iterate(ramp, 20, rand_crop=True, shuffle=True, **options)).tolist()

    assert draw(preprocess_threads=1) == draw(preprocess_threads=3) != draw(seed=1)


@pytest.mark.parametrize("seed_aug", [None, 3])
def test_seed_aug_repeats_the_draws_each_epoch(ramp, seed_aug):
    iterator = iterate(ramp, 20, rand_crop=True, seed_aug=seed_aug)
    first = pixels(iterator)
    iterator.reset()
    assert np.array_equal(pixels(iterator), first) == (seed_aug is not None)


def test_shuffled_passes_each_have_every_image(ten):
    iterator = iterate(ten, shuffle=True)
    seen = labels(iterator)
    iterator.reset()
    seen += labels(iterator)
    assert sorted(seen[:10]) == sorted(seen[10:]) == list(range(10))
    assert seen[:10] != seen[10:]


def test_a_short_batch_reports_its_padding(ten):
    *_, last = iterate(ten, round_batch=False)
    assert (last.pad, last.index.tolist()) == (2, [8, 9, 0, 0])
    assert not last.data[0][2:].asnumpy().any()


def test_a_batch_may_be_larger_than_twice_the_data(ten):
    assert (
        labels(iterate(ten, 25))
        == labels(mx.image.ImageIter(25, (3, 4, 4), 1, ten))
        == [*range(10)] * 2 + [*range(5)]
    )


def test_a_forked_process_can_go_on_iterating(ten):
    iterator = iterate(ten, 5)
    if (child := os.fork()) == 0:
        try:
            os._exit(labels(iterator) != list(range(10)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_bad_image_is_named_and_the_next_batch_still_comes():
    good = png(np.zeros((2, 2, 3), "uint8"))
    iterator = iterate(f"{write_records(mx, [good, b'junk', good])}.rec", 1)
    iterator.next()
    with pytest.raises(mx.MXNetError, match=r"record at byte \d+ of .*data\.rec: it is not an image"):
        iterator.next()
    assert labels(iterator) == [2]


def test_arguments_that_are_not_honoured_are_named(ten):
    with pytest.warns(UserWarning, match="ignores rand_corp"):
        iterate(ten, rand_corp=True)
    with pytest.raises(NotImplementedError, match="inter_method=4"):
        iterate(ten, rotate=10, inter_method=4)


def test_boxes_are_drawn():
    path = f"{write_records(mx, [png(np.zeros((20, 20, 3), 'uint8'))] * 2, boxes)}.rec"
    iterator = mx.image.ImageDetIter(1, (3, 20, 20), path, mean=True, std=True)
    first, _ = iterator.draw_next((9, 8, 7), mean=True, std=True)
    assert (first[4, 2].tolist(), first[9, 7].tolist()) == ([9, 8, 7], [0, 0, 0])


def test_labels_without_boxes_are_refused(ten):
    with pytest.raises(RuntimeError, match=r"record 0 of .*not a header followed by boxes"):
        mx.image.ImageDetIter(1, (3, 4, 4), ten)


def test_the_faster_libraries_give_the_same_batches(monkeypatch):
    pytest.importorskip("simplejpeg"), pytest.importorskip("cv2")
    random = np.random.RandomState(0)
    files = [pictures.encode(random.randint(256, size=(30, 45, 3)), ".jpg", 90) for _ in range(4)]
    path = f"{write_records(mx, files)}.rec"
    choices = [{"resize": side, "inter_method": method} for side in (21, 50) for method in (0, 1)]
    fast = [pixels(iterate(path, **options)) for options in choices]
    for module in pictures, _image_steps:
        monkeypatch.setattr(module, "accelerator", lambda name: None)
    np.testing.assert_array_equal(fast, [pixels(iterate(path, **options)) for options in choices])


def test_a_jpeg_file_that_is_cut_short_is_refused():
    whole = pictures.encode(np.random.RandomState(0).randint(256, size=(30, 45, 3)), ".jpg", 90)
    with pytest.raises(mx.MXNetError, match=r"cannot decode the record at byte .*truncated"):
        iterate(f"{write_records(mx, [whole, whole[:-300]])}.rec")


@pytest.mark.parametrize(
    "text",
    ["0 5 a b.png\n1  6 c.png", '"0"\t"5"\t"a.png"\r\n1\t6\tb.png', "0\t5\n1\t6\n", '0 5\n1 "6" "b c.png"'],
)
def test_label_lists_as_people_type_them(text, tmp_path):
    (tmp_path / "labels.lst").write_text(text)
    path = f"{write_records(mx, [png(np.zeros((20, 20, 3), 'uint8'))] * 2)}.rec"
    assert labels(iterate(path, 2, path_imglist=str(tmp_path / "labels.lst"))) == [5, 6]


def test_an_empty_label_list_says_so(ten, tmp_path):
    (tmp_path / "labels.lst").write_text("\n")
    with pytest.raises(mx.MXNetError, match=r"labels\.lst is empty"):
        iterate(ten, path_imglist=str(tmp_path / "labels.lst"))


@pytest.mark.parametrize("emit", ["center", "overlap"])
def test_boxes_follow_their_pixels_through_padding_cropping_and_mirroring(emit):
    picture = np.zeros((80, 120, 3), "uint8")
    picture[16:48, 24:60] = 255
    stem = write_records(mx, [png(picture)] * 40, lambda key: [2, 5, 1, 0.2, 0.2, 0.5, 0.6])
    options = {"rand_mirror_prob": 0.5, "rand_pad_prob": 0.5, "max_pad_scale": 2, "rand_crop_prob": 0.9}
    options |= {"num_crop_sampler": 2, "min_crop_scales": (0.5, 0.7), "min_crop_object_coverages": (0.5,)}
    batch = mx.io.ImageDetRecordIter(
        path_imgrec=f"{stem}.rec",
        data_shape=(3, 64, 64),
        batch_size=40,
        fill_value=0,
        crop_emit_mode=emit,
        **options,
    ).next()
    corners = batch.label[0].asnumpy()[:, 7:] * 64
    for image, box in zip(batch.data[0].asnumpy(), corners):
        y, x = np.nonzero(image[0] > 127)
        assert box == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1], abs=1)
    assert corners.std(0).min() > 3


@pytest.mark.parametrize(
    "text", ["0\t5\n1\t6", "0\t5\t0017\n1\t6\t0018"], ids=["no paths", "numbers as paths"]
)
def test_image_iter_takes_labels_from_a_list_beside_records(text, tmp_path):
    (listing := tmp_path / "labels.lst").write_text(text)
    stem = write_records(mx, [png(np.zeros((4, 4, 3), "uint8"))] * 2)
    files = {"path_imgrec": f"{stem}.rec", "path_imgidx": f"{stem}.idx", "path_imglist": str(listing)}
    assert labels(mx.image.ImageIter(2, (3, 4, 4), **files)) == [5, 6]
