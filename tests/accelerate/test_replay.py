"""A draw from a restored state repeats the first, whatever has changed in between."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import mxops

from support import output_of, run_python

ZEROS = torch.zeros(1, 1, 300, 2)


def attention(x):
    return (
        F.scaled_dot_product_attention(ZEROS, ZEROS, torch.eye(300)[None, None], dropout_p=0.5)[0, 0, 0] * x
    )


def switched_inside(x):
    with mxops.accelerate():
        x = F.dropout(x)
    with mxops.accelerate(False):
        return F.dropout(x)


# Each multiplies x by random factors, so at x = 1 the gradient equals the result.
FUNCTIONS = {
    "dropout": F.dropout,
    "dropout of a constant": lambda x: F.dropout(torch.ones(300), inplace=True) * x,
    "attention": attention,
    "multinomial": lambda x: torch.multinomial(torch.ones(300, 300), 1)[:, 0].float() * x,
    "switched inside": switched_inside,
    "reentrant inside": lambda x: checkpoint(F.dropout, F.dropout(x), use_reentrant=True),
    "other inside": lambda x: checkpoint(F.dropout, F.dropout(x), use_reentrant=False),
}
SETTINGS = {
    "on": (mxops.accelerate, nullcontext),
    "off": (nullcontext, nullcontext),
    "skipped": (partial(mxops.accelerate, skip=["attention", "multinomial"]), nullcontext),
    "unfused": (mxops.accelerate, partial(sdpa_kernel, SDPBackend.MATH)),
    "counted": (mxops.accelerate, partial(FlopCounterMode, display=False)),
}
each_kind = pytest.mark.parametrize("reentrant", [False, True])


def under(setting, call):
    switch, mode = SETTINGS[setting]
    with switch(), mode():
        return call()


def forward(function, reentrant):
    x = torch.ones(300, requires_grad=True)
    return x, checkpoint(function, x, use_reentrant=reentrant)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@each_kind
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_change_between_forward_and_backward(name, reentrant):
    for first in SETTINGS:
        for second in SETTINGS:
            x, y = under(first, partial(forward, FUNCTIONS[name], reentrant))
            under(second, y.sum().backward)
            assert_close(x.grad, y.detach(), msg=f"{first}, then {second}")


@each_kind
@pytest.mark.parametrize("order", [1, -1])
def test_pending_passes_that_began_from_one_seed(reentrant, order):
    pending = []
    for setting in ("off", "on", "off", "on"):
        torch.manual_seed(0)
        pending.append(under(setting, partial(forward, F.dropout, reentrant)))
    assert not torch.equal(pending[0][1], pending[1][1])
    for x, y in pending[::order]:
        under("on", y.sum().backward)
        assert_close(x.grad, y.detach())


@each_kind
def test_a_checkpoint_changes_no_draw(reentrant):
    with mxops.accelerate():
        torch.manual_seed(0)
        want = attention(torch.ones(300))
        torch.manual_seed(0)
        assert torch.equal(forward(attention, reentrant)[1], want)


def test_more_draws_than_the_log_holds():
    def many(x):
        for _ in range(70_000):
            F.dropout(ZEROS[0, 0, 0])
        return x * 1

    with mxops.accelerate():
        x, y = forward(F.dropout, True)
        forward(many, True)
        y.sum().backward()
    assert_close(x.grad, y.detach())


def test_the_first_switch_of_a_process_may_come_after_forward_or_from_another_thread():
    code = """
        import threading, torch, mxops
        from torch.utils.checkpoint import checkpoint
        xs = [torch.ones(999, requires_grad=True) for _ in range(2)]
        ys = [checkpoint(torch.nn.Dropout(), xs[0], use_reentrant=True)]
        (thread := threading.Thread(target=mxops.accelerate)).start()
        thread.join()
        ys.append(checkpoint(torch.nn.Dropout(), xs[1], use_reentrant=True))
        sum(ys).sum().backward()
        print([torch.equal(x.grad, y) for x, y in zip(xs, ys)])
    """
    assert output_of(run_python(code)).strip() == "[True, True]"


def in_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def here(call):
    return call()


@pytest.mark.parametrize("name", ["dropout", "attention", "multinomial"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("first,second", [(here, here), (in_thread, here), (here, in_thread)])
def test_gradient_caching_repeats_a_draw_in_a_hook(name, mode, first, second):
    def draw():
        return FUNCTIONS[name](torch.ones(300))

    def replay(_):
        with torch.random.fork_rng(), torch.enable_grad():
            torch.set_rng_state(state)
            again.append(draw())

    def hooked_loss():
        loss = torch.ones((), requires_grad=True) * 2
        loss.register_hook(replay)
        return loss

    for later in SETTINGS:
        state, again = torch.get_rng_state(), []
        with mxops.accelerate() as acceleration:
            want = first(mode()(draw))
            loss = second(hooked_loss)
        under(later, partial(second, loss.backward))
        assert acceleration.report()[name] == 1
        assert_close(again, [want], msg=later)


@pytest.mark.parametrize("name", ["dropout", "attention"])
def test_a_draw_is_repeated_outside_backward_in_any_mode(name):
    def under_func(x):
        return torch.func.vjp(FUNCTIONS[name], x)[0]

    def in_mode(setting, x):
        with SETTINGS[setting][1]():
            return FUNCTIONS[name](x)

    ways = [under_func, *(partial(in_mode, setting) for setting in ("on", "unfused", "counted"))]
    with mxops.accelerate():
        for first in ways:
            for second in ways:
                state, want = torch.get_rng_state(), first(torch.ones(300))
                torch.set_rng_state(state)
                assert_close(second(torch.ones(300)), want)


def test_a_generator_of_the_programs_own_is_followed():
    generator, weights = torch.Generator(), torch.ones(50, 300)
    with mxops.accelerate():
        want = torch.multinomial(weights, 1, generator=generator.manual_seed(5))
        torch.rand(1)
        with FlopCounterMode(display=False):
            assert torch.equal(torch.multinomial(weights, 1, generator=generator.manual_seed(5)), want)


@each_kind
@pytest.mark.parametrize("name", ["dropout", "reentrant inside", "other inside"])
def test_pending_passes_from_one_seed_in_other_threads(name, reentrant):
    pending = []
    for setting in ("on", "off", "on", "off"):
        torch.manual_seed(0)
        pending.append(under(setting, lambda: in_thread(partial(forward, FUNCTIONS[name], reentrant))))
    for x, y in pending:
        y.sum().backward()
        assert_close(x.grad, y.detach())


def test_backward_raises_if_either_kernel_may_have_drawn():
    pending = []
    with ThreadPoolExecutor(1) as pool:
        for setting in ("on", "off"):
            torch.manual_seed(0)
            pending.append(under(setting, lambda: pool.submit(forward, F.dropout, True).result()))
    with pytest.raises(RuntimeError, match="cannot tell whether the first was mxops's or torch's"):
        pending[0][1].sum().backward()
