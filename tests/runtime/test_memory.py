import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import mxops

from support import output_of, run_python

MB = 1 << 20


def block(megabytes):
    return torch.empty(int(megabytes * MB), dtype=torch.uint8)


def test_freed_memory_is_used_again_at_any_size_and_given_back():
    with mxops.accelerate():
        first = block(40)
        start = first.data_ptr()
        del first
        assert mxops.kept_memory() == 40 * MB
        halves = block(20), block(20)
        assert [half.data_ptr() - start for half in halves] == [0, 20 * MB]
        del halves
        assert block(40).data_ptr() == start
        assert mxops.release_memory() == 40 * MB and mxops.kept_memory() == 0
        outliving, _ = block(8).fill_(3), block(8).numel()
    assert mxops.kept_memory() == 0 and outliving.sum() == 24 * MB
    del outliving
    assert mxops.kept_memory() == 0


@pytest.mark.parametrize(
    "options,most", [({"memory_cap": 10 * MB}, 10 * MB), ({"memory_cap": 0}, 0), ({"skip": "memory"}, 0)]
)
def test_the_cap_holds(options, most):
    with mxops.accelerate(**options):
        blocks = [block(size) for size in (30, 3, 7)]
        blocks.clear()
        assert most // 2 <= mxops.kept_memory() <= most


def test_growing_tensors_do_not_pile_up():
    with mxops.accelerate():
        pins = []
        for size in range(20, 120, 4):
            grown = block(size)
            pins.append(block(2))
            del grown
        assert mxops.kept_memory() < 180 * MB


def test_threads_never_share_a_block():
    def work(mark):
        sizes, held = random.Random(mark), []
        for _ in range(150):
            held.append(block(sizes.uniform(0.1, 3)).fill_(mark))
            if len(held) > 4 and not (held.pop(sizes.randrange(4)) == mark).all():
                return False
            if sizes.random() < 0.05:
                mxops.release_memory()
        return True

    with mxops.accelerate(), ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_a_forked_child_keeps_its_tensors_and_none_of_the_spare_memory():
    with mxops.accelerate():
        held, _ = block(1).numpy(), block(16).numel()
        held[:] = 7
        if not (child := os.fork()):
            os._exit(int(mxops.kept_memory() != 0 or held.min() != 7))
        assert os.waitpid(child, 0)[1] == 0 and mxops.kept_memory() >= 16 * MB


def test_tensors_of_onednn_may_cross_the_switch():
    before = torch.ones(500, 500).to_mkldnn()
    with mxops.accelerate():
        during = before + before
        del before
    assert during.to_dense().mean() == 2


def test_a_process_is_no_worse_off_than_with_plain_torch():
    code = """
        import resource, time, numpy, torch, mxops
        torch.set_num_threads(1)
        block = lambda megabytes: torch.empty(int(megabytes * 2**20), dtype=torch.uint8)
        mappings = lambda: len(open("/proc/self/maps").readlines())
        def megabytes(name):
            return next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if name in line)
        mxops.accelerate(memory_cap=1 << 40)

        before, cache = megabytes("VmRSS"), block(256).view(128, -1)
        cache[:, :4096] = 1
        is_always_huge = "[always]" in open("/sys/kernel/mm/transparent_hugepage/enabled").read()
        assert is_always_huge or megabytes("VmRSS") - before < 16, "a barely written tensor"

        before, many = mappings(), [block(1.03) for _ in range(4000)]
        del many[::2]
        mxops.release_memory()
        assert mappings() - before < 100, "many tensors, and holes between them"
        del many, cache

        mxops.release_memory()
        block(300).fill_(1)
        array = numpy.ones(300 << 20, "uint8")
        while mxops.kept_memory() > 100 << 20:
            time.sleep(0.01)

        held = block(700)
        resource.setrlimit(resource.RLIMIT_AS, ((megabytes("VmSize") + 200) << 20,) * 2)
        del held
        numpy.empty(800 << 20, "uint8")
        try:
            block(5000)
        except RuntimeError as error:
            print("can't allocate memory" in str(error))
    """
    assert output_of(run_python(code)).split() == ["True"]
