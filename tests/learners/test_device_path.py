"""What the CUDA path needs, as far as a machine without a GPU can show it."""

from copy import deepcopy
from functools import partial

import pytest
import torch

from rlrun.learners.cuda_graph import Graphed
from rlrun.learners.feeds import Feed, StaticFeed
from rlrun.learners.torch_learner import TorchLearner
from tests.support import CARTPOLE, advance, build_parts, game

CPU = torch.device("cpu")
TASKS = [
    {**CARTPOLE, "num_envs": 3},
    {**CARTPOLE, "num_envs": 3, "stepping": "native"},
    {"id": "Taxi-v4", "max_episode_steps": 7},
    game("AnySpace", observation="frames"),
]
EVERYTHING = {
    "network__dueling": True,
    "network__layer_norm": True,
    "algorithm__n_step": 3,
    "algorithm__target_tau": 0.5,
}


@pytest.mark.parametrize("env", TASKS)
@pytest.mark.parametrize("mirrors_replay", [True, False])
def test_static_buffers_give_the_weights_of_the_plain_path(env, mirrors_replay):
    parts = build_parts(env, backend="torch", replay__capacity=90, **EVERYTHING)
    feed = StaticFeed(parts.replay, CPU, mirrors_replay)
    static = TorchLearner(deepcopy(parts.learner.network), parts.config.algorithm, feed)
    for cycle in range(40):
        advance(parts, 100 if cycle == 20 else 3)
        for learner in (parts.learner, static):
            learner.learn(2, 1e-2 / (cycle + 1))
    assert torch.equal(static.weights, parts.learner.weights)
    assert torch.equal(static.target_weights, parts.learner.target_weights)


@pytest.mark.parametrize("env", TASKS)
@pytest.mark.parametrize("mirrors_replay", [True, False])
def test_the_update_reads_no_value_back_and_has_static_shapes(env, mirrors_replay, monkeypatch):
    """Tensors on the meta device have no data, so either would raise."""
    adam = torch._fused_adam_

    def adam_on_meta(*tensors, lr, **settings):
        # Torch has a meta kernel only for a rate that is a number. On CUDA it reads the tensor on the device.
        assert lr.is_meta
        adam(*tensors, lr=0.0, **settings)

    monkeypatch.setattr(torch, "_fused_adam_", adam_on_meta)
    parts, meta = advance(build_parts(env, backend="torch", **EVERYTHING), 10), torch.device("meta")
    feed = StaticFeed(parts.replay, meta, mirrors_replay)
    learner = TorchLearner(deepcopy(parts.learner.network).to(meta), parts.config.algorithm, feed)
    learner.updates = 119  # past a sync and a flush
    learner.learn(10, 1e-3)
    assert learner.updates == 129 and learner.weights.is_meta


def test_one_recorded_update_serves_every_later_batch_and_rate():
    """A trace, like a CUDA graph, keeps the operations and the buffers and forgets the Python."""
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves, tree_map

    recorded = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            recorded.append((operation, args, kwargs or {}, result))
            return result

    def capture(work, name):
        def run():
            if not recorded:
                with Recorder():
                    return work()
            fresh = {}
            with torch.no_grad():
                for operation, *arguments, old in recorded:
                    args, kwargs = tree_map(lambda leaf: fresh.get(key(leaf), leaf), arguments)
                    fresh.update(zip(map(key, tree_leaves(old)), tree_leaves(operation(*args, **kwargs)), strict=True))
            return None

        return run

    def key(leaf):
        return (leaf.data_ptr(), leaf.shape, leaf.stride()) if isinstance(leaf, torch.Tensor) else object()

    parts = build_parts(TASKS[2], backend="torch", **EVERYTHING)
    feed = StaticFeed(parts.replay, CPU, mirrors_replay=True)
    replayed = TorchLearner(deepcopy(parts.learner.network), parts.config.algorithm, feed, capture)
    for cycle in range(15):
        advance(parts, 5)
        for learner in (parts.learner, replayed):
            learner.learn(2, 1e-2 / (cycle + 1))
    assert torch.equal(replayed.weights, parts.learner.weights)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the capture must fail")
def test_a_capture_that_fails_runs_eagerly_with_a_warning():
    parts, notices = advance(build_parts(backend="torch"), 50), []
    capture = partial(Graphed, device=torch.device("cuda"), listener=notices.append)
    fallen = TorchLearner(deepcopy(parts.learner.network), parts.config.algorithm, Feed(parts.replay), capture)
    for learner in (parts.learner, fallen):
        learner.learn(8, 1e-3)
    assert torch.equal(fallen.weights, parts.learner.weights)
    assert [notice.is_warning and "runs eagerly" in notice.text for notice in notices] == [True]
