import pytest

from ranks import Ranks


@pytest.fixture(scope="module", params=[2, 3, 4], ids="{} ranks".format)
def ranks(request):
    pool = Ranks(request.param)
    yield pool
    pool.close()


@pytest.fixture(scope="module")
def three_ranks():
    """Enough for shares that are not equal."""
    pool = Ranks(3)
    yield pool
    pool.close()


@pytest.fixture
def own_ranks():
    """Makes pools for one test, which may break them."""
    pools = []
    yield lambda *args: pools.append(Ranks(*args)) or pools[-1]
    for pool in pools:
        pool.close()
