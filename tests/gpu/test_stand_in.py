"""The stand-in refuses what a card refuses, and leaves nothing behind."""

import threading

import pytest
import torch

from tests.gpu import stand_in


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


def test_results_copies_and_gradients_are_on_the_device(card):
    layer = torch.nn.Linear(2, 1).to("cuda")
    output = layer(torch.tensor([[1.0, 2.0]], device="cuda"))
    output.sum().backward()
    assert {str(one.device) for one in (layer.weight, output, output[0], layer.weight.grad)} == {"cuda:0"}
    assert layer.weight.grad.cpu().numpy().tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda there, here: there + here, "same device"),
        (lambda there, here: torch.cat((there, here)), "same device"),
        (lambda there, here: here.sum().add_(there.sum()), "same device"),
        (lambda there, here: here[there.long()], "indices should be"),
        (lambda there, here: there.numpy(), "can't convert"),
        (lambda there, here: there.pin_memory(), "pinned"),
    ],
)
def test_mixing_the_devices_is_refused(card, misuse, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        misuse(torch.ones(2, device="cuda"), torch.ones(2))


@pytest.mark.parametrize(
    "wait",
    [
        lambda values: values.sum().item(),
        lambda values: values.tolist(),
        lambda values: values.cpu(),
        lambda values: values[values > 0],
        lambda values: values.nonzero(),
        lambda values: values.copy_(torch.ones(2)),
        lambda values: values.new_tensor([1.0]),
    ],
)
def test_waiting_for_the_device_is_refused_in_a_capture_alone(card, wait):
    values = torch.ones(2, device="cuda")
    wait(values)
    with pytest.raises(RuntimeError, match="when stream is capturing"):
        captured(lambda: wait(values))


def test_a_capture_computes_nothing_and_a_replay_forgets_the_python(card):
    total, step, factors = torch.zeros(1, device="cuda"), torch.ones(1, device="cuda"), [2]
    graph = captured(lambda: total.add_(step * factors[0]))
    assert total.item() == 0
    step.fill_(3)
    factors[0] = 100
    step.data = torch.zeros(1, device="cuda")
    graph.replay()
    assert total.item() == 6


def test_destroying_a_graph_spoils_a_capture(card):
    earlier = [torch.cuda.CUDAGraph()]
    with pytest.raises(RuntimeError, match="error during capture"):
        captured(earlier.clear)


def test_the_device_has_a_generator_of_its_own(card):
    before = torch.get_rng_state()
    assert not torch.equal(torch.rand(3, device="cuda"), torch.rand(3, device="cuda"))
    assert torch.equal(torch.get_rng_state(), before)


def test_nothing_is_left_after_it():
    def state():
        modes = torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()
        return modes, dict(vars(torch.cuda)), threading.Thread.run, torch.nn.RNNBase.flatten_parameters

    before = state()
    with pytest.raises(ZeroDivisionError), stand_in.installed():
        captured(lambda: 1 / 0)
    assert state() == before and before[0] == (0, 0)
