import numpy as np
import pytest
import scipy.sparse

import mxops.gluon_compat as mx

io, nd = mx.io, mx.nd


def epoch(iterator):
    batches = [batch.data[0].asnumpy().tolist() for batch in iterator]
    iterator.reset()
    return batches


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("convert", [nd.sparse.csr_matrix, scipy.sparse.coo_matrix])
def test_csr_batches_stay_sparse(convert, shuffle):
    matrix = convert(scipy.sparse.identity(7, "float32", "csr"))
    batches = list(io.NDArrayIter(matrix, np.arange(7), 3, shuffle, "discard"))
    assert [batch.data[0].stype for batch in batches] == ["csr", "csr"]
    for batch in batches:
        assert batch.data[0].indices.asnumpy().tolist() == batch.label[0].asnumpy().tolist()


def test_samples_roll_over_until_they_fill_a_batch():
    iterator = io.NDArrayIter(np.arange(2), batch_size=5, last_batch_handle="roll_over")
    assert [epoch(iterator) for _ in range(4)] == [[], [], [[0, 1, 0, 1, 0]], []]


def test_time_major_data_is_counted_and_shuffled_along_its_batch_axis():
    iterator = io.NDArrayIter(np.tile(np.arange(6), (2, 1)), np.arange(6), 3, shuffle=True, layout="TN")
    batches = list(iterator)
    assert len(batches) == 2
    for batch in batches:
        assert batch.data[0].asnumpy().tolist() == [batch.label[0].asnumpy().tolist()] * 2


def test_changing_a_batch_leaves_the_data_alone():
    iterator = io.NDArrayIter(nd.ones(2), batch_size=2)
    iterator.next().data[0][:] = 5
    iterator.reset()
    assert epoch(iterator) == [[1, 1]]


@pytest.mark.parametrize(
    "settings", [{"label": np.ones(2)}, {"batch_size": 0}, {"last_batch_handle": "keep"}]
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ValueError, match="expected"):
        io.NDArrayIter(np.ones(3), **settings)


def test_prefetching_hands_on_errors():
    class Broken(io.NDArrayIter):
        def next(self):
            raise OSError("unreadable")

    with pytest.raises(OSError, match="unreadable"):
        io.PrefetchingIter(Broken(np.ones(3))).next()


def test_prefetching_refuses_iterators_of_unlike_lengths():
    with pytest.raises(AssertionError, match="different numbers"):
        list(io.PrefetchingIter([io.NDArrayIter(np.ones(2)), io.NDArrayIter(np.ones(3))]))


def test_a_loaders_short_batch_is_padded_with_zeros_of_its_dtype():
    loader = mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset([1, 2, 3], [4, 5, 6]), 2)
    *_, last = mx.contrib.io.DataLoaderIter(loader, dtype="float16")
    assert (last.pad, last.data[0].dtype, last.label[0].asnumpy().tolist()) == (1, np.float16, [6, 0])
