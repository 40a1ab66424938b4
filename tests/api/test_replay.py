"""`replay` where the model draws in a backward pass or in another thread."""

import concurrent.futures

import pytest
import torch
from torch.utils.checkpoint import CheckpointFunction, checkpoint

import symbolics

pytestmark = pytest.mark.smoke


def noisy(x):
    return (x * torch.randn_like(x)).sin() * torch.rand_like(x)


def gradient(wrap, is_inside):
    x = torch.linspace(0, 1, 8, requires_grad=True)
    with symbolics.replay(3) as noise:
        loss = noisy(wrap(lambda y: noisy(wrap(noisy, y)), noisy(x))).sum()
        if is_inside:
            loss.backward()
        torch.rand(1)
    if not is_inside:
        loss.backward()
    assert len(noise) == 9
    return x.grad


@pytest.mark.parametrize("is_inside", [True, False], ids=["inside", "after"])
@pytest.mark.parametrize("use_reentrant", [True, False])
def test_a_checkpoint_gets_the_same_noise_again(use_reentrant, is_inside):
    checkpointed = gradient(lambda function, x: checkpoint(function, x, use_reentrant=use_reentrant), is_inside)
    torch.testing.assert_close(checkpointed, gradient(lambda function, x: function(x), is_inside))
    assert "apply" not in vars(CheckpointFunction)


def test_another_draw_in_the_backward_pass_is_refused():
    x = torch.ones(3, requires_grad=True)
    x.register_hook(lambda gradient: gradient + torch.randn(3))
    with pytest.raises(symbolics.UnsupportedError, match="backward pass"), symbolics.replay(0):
        x.sum().backward()


def test_a_draw_in_another_thread_is_refused():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with symbolics.replay(0):
            torch.manual_seed(5)
            pool.submit(torch.ones, 3).result()
        with pytest.raises(symbolics.UnsupportedError, match="another thread"), symbolics.replay(0):
            pool.submit(torch.randn, 3).result()
