"""A graph's first replay is checked against the eager call, and nothing around a capture may spoil it."""

import gc
from functools import partial

import pytest
import torch

import rlrun
from rlrun.learners.cuda_graph import SHARE_OF_CHANGE, WARM_UP_CALLS, Graphed, _agrees
from rlrun.records import eagerly
from tests.agents import advance, small_agent
from tests.gpu import stand_in
from tests.gpu.torsos import torso
from tests.learners.test_device_path import MEMORY, agent_for, static_twin
from tests.networks import torsos
from tests.support import game, small_config, weights_of

aten = torch.ops.aten
BRIEF = {"train__steps": 140, "eval__episodes": 0}


def replay_with(monkeypatch, change):
    """Makes each graph replay `change(steps)` in place of its steps."""
    replay = stand_in.Graph.replay

    def changed(graph):
        steps, graph.steps = graph.steps, change(graph.steps)
        replay(graph)
        graph.steps = steps

    monkeypatch.setattr(stand_in.Graph, "replay", changed)


def without(kind):
    return lambda steps: [step for step in steps if step[0].overloadpacket is not kind]


def warnings_of(config, out):
    events = []
    rlrun.train(config, out=out, listener=events.append)
    return [event.text for event in events if getattr(event, "is_warning", False)]


@pytest.mark.parametrize(
    ("change", "settings", "expected"),
    [
        (lambda steps: [], {}, ["acting", "the update", "Adam's step"]),
        (without(aten._fused_adam_), {}, ["Adam's step"]),
        (without(aten.threshold_backward), {}, ["the update"]),
        (without(aten.index), {}, ["the update"]),  # The batch stays the captured one.
        (without(aten.tanh), MEMORY, ["acting", "the update"]),
    ],
    ids=["nothing runs", "no step", "one layer's gradient", "an old batch", "memory"],
)
def test_a_spoiled_graph_is_reported_and_leaves_no_trace(card, monkeypatch, change, settings, expected):
    rlrun.train(small_config(device="cpu", backend="torch", **BRIEF, **settings), out="sound")
    replay_with(monkeypatch, change)
    warnings = warnings_of(small_config(device="cuda", **BRIEF, **settings), "spoiled")
    assert sorted(text.partition(" as a CUDA graph gives other")[0] for text in warnings) == sorted(expected)
    assert weights_of("spoiled") == weights_of("sound")


@pytest.mark.parametrize("fails", ["in the work", "at its end"])
def test_a_capture_that_fails_runs_eagerly_with_a_warning(card, monkeypatch, fails):
    """Each graph has recorded an operation by the time that its capture fails."""
    rlrun.train(small_config(device="cpu", backend="torch", **BRIEF), out="sound")
    record = stand_in.Graph.record

    def record_and_fail(graph, *step):
        record(graph, *step)
        if fails == "in the work":
            stand_in.wait(card, "a test")
        graph.is_invalidated = True

    monkeypatch.setattr(stand_in.Graph, "record", record_and_fail)
    warnings = warnings_of(small_config(device="cuda", **BRIEF), "fallen")
    names = [
        text.partition(" cannot be captured as a CUDA graph, and runs eagerly: CUDA error")[0] for text in warnings
    ]
    assert sorted(names) == ["Adam's step", "acting", "the update"]
    assert (card.counts["captures"], card.counts["replays"]) == (3, 0)
    assert weights_of("fallen") == weights_of("sound")


def test_a_wrong_gradient_is_found_beside_far_larger_ones(card, monkeypatch):
    def halved(*args):
        return [part if part is None else part / 2 for part in aten.convolution_backward(*args)]

    halved.tags = ()
    spoil = {aten.convolution_backward.default: halved}
    replay_with(monkeypatch, lambda steps: [(spoil.get(operation, operation), *rest) for operation, *rest in steps])
    learner = advance(small_agent(game("Blink", observation="frames"), device="cuda"), 30).learner
    with torch.no_grad():
        for parameter in learner.network.head.parameters():
            parameter /= 50
    learner.learn(WARM_UP_CALLS + 1, 1e-6)
    parts = learner._gradient_parts()
    largest = max(part.abs().max() for name, part in parts.items() if "encoders" in name)
    assert largest < SHARE_OF_CHANGE * learner.gradient.abs().max() and not learner.differentiate.is_captured


def test_a_number_that_the_capture_froze_is_found(card):
    total, steps, notices = torch.zeros(1, device="cuda"), [0], []
    graphed = partial(Graphed, device=total.device, listener=notices.append)
    work = graphed(lambda: total.add_(steps[0]), "counting", {}, {"total": total})
    for steps[0] in range(10):
        work()
    assert (total.item(), work.is_captured) == (45, False)
    assert [notice.is_warning and "first in total" in notice.text for notice in notices] == [True]


def test_the_check_leaves_training_as_it_would_be(card):
    """The torso has dropout and batch norm, and the replay has priorities."""
    settings = {"device": "cuda", "network__torso": torsos.torso("Anything", dropout=0.5), "replay__prioritized": True}
    device, learners = stand_in.DEVICE, []
    for capture in (eagerly, partial(Graphed, device=device, listener=pytest.fail)):
        learners.append(static_twin(advance(small_agent(**settings), 30), device, True, capture))
        learners[-1].learn(8, 1e-2)
    eager, graphed = (learner.state_dict() for learner in learners)
    assert learners[1].differentiate.is_captured and eager.pop("sums") == graphed.pop("sums")
    torch.testing.assert_close(graphed, eager, atol=0, rtol=0)


@pytest.mark.parametrize(("kind", "dtype"), [("own torso", "float32"), ("lanes", "float32"), ("impala", "bfloat16")])
def test_a_cards_rounding_raises_no_alarm(card, monkeypatch, kind, dtype):
    """A bias before batch norm has a gradient of nothing but rounding, which Adam turns into a step of full size."""
    noise = torch.Generator().manual_seed(0)

    def rounded(values):
        """Moves each value by up to one step of its type, and a sum that cancelled by a step of its terms."""
        if values is None:
            return None
        step = torch.finfo(values.dtype).eps * values.abs().float() + 1e-8
        return (values + step * (2 * torch.rand(values.shape, generator=noise) - 1)).to(values.dtype)

    def with_rounding(operation):
        def run(*args, **kwargs):
            result = operation(*args, **kwargs)
            return rounded(result) if isinstance(result, torch.Tensor) else tuple(map(rounded, result))

        run.tags = ()
        return run if operation.overloadpacket in (aten.mm, aten.convolution_backward, aten.sum) else operation

    agent = advance(agent_for(kind, device="cuda", train__conv_dtype=dtype), 30)
    twin = static_twin(agent, stand_in.DEVICE, True)
    replay_with(monkeypatch, lambda steps: [(with_rounding(operation), *rest) for operation, *rest in steps])
    for learner in (agent.learner, twin):
        learner.learn(WARM_UP_CALLS + 2, 1e-3)
    assert agent.learner.differentiate.is_captured and agent.learner.optimize.is_captured
    assert not torch.equal(agent.learner.gradient, twin.gradient)


@pytest.mark.parametrize(
    ("replayed", "eager_again", "agrees"),
    [(11.019, 11, True), (11.021, 11, False), (11.11, 11.01, True), (11.13, 11.01, False), (torch.nan, 11, False)],
)
def test_the_allowance_by_hand(replayed, eager_again, agrees):
    """The eager call goes from 10 to 11, which allows 0.02, and ten times what two eager calls differ by."""
    assert _agrees(*torch.tensor([[10], [replayed], [11], [eager_again]], dtype=torch.float32)) == agrees


@pytest.mark.gpu
@pytest.mark.parametrize("collects", [gc.collect, lambda: [[] for _ in range(20_000)]], ids=["by a call", "by itself"])
def test_no_garbage_is_collected_during_a_capture(collects):
    total, calls = torch.zeros(1, device="cuda"), []
    graphed = partial(Graphed, outputs={}, state={"total": total}, device=total.device, listener=pytest.fail)
    earlier = [graphed(lambda: total.add_(0), "an earlier run's work")]
    for _ in range(WARM_UP_CALLS + 1):
        earlier[0]()

    def count():
        calls.append(gc.isenabled())
        if len(calls) == WARM_UP_CALLS:  # The capture comes next, and the earlier graph is left in a young cycle.
            cycle = [earlier.pop()]
            cycle.append(cycle)
        elif len(calls) == WARM_UP_CALLS + 1:
            collects()
        total.add_(1)

    work = graphed(count, "counting")
    for _ in range(6):
        work()
    assert work.is_captured and total.item() == 6
    assert calls == [True] * WARM_UP_CALLS + [False, True, True] and gc.isenabled() and not gc.get_freeze_count()


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:.*runs eagerly")
@pytest.mark.parametrize(("kind", "overlap"), [("LSTM", False), ("GRU", True)])
def test_a_torso_that_flattens_its_parameters_learns(kind, overlap):
    agent = small_agent(device="cuda", network__torso=torso("Recurrent", kind=kind), train__overlap=overlap)
    before = agent.learner.network.arrays()
    advance(agent, 130, learns=True).wait_for_learner()
    if overlap:
        agent.background.close()
    for network in (agent.learner.network, (agent.background or agent.learner).network):
        changed = [name for name, array in network.arrays().items() if (array != before[name]).any()]
        assert sum(name.startswith("torso.module.layer") for name in changed) == 4


@pytest.mark.parametrize(("how", "overlap"), [("data", False), ("parameter", False), ("acting", True)])
def test_a_torso_that_moves_its_weights_is_refused(how, overlap):
    settings = {"env__num_envs": 3, "train__overlap": overlap, **BRIEF}
    with pytest.raises(rlrun.ConfigError, match=r"network\.torso: Moving has moved `weight` to new memory"):
        rlrun.train(small_config(network__torso=torso("Moving", how=how), **settings))
    assert rlrun.train(small_config(network__torso=torso("Moving", how="in place"), **settings)).updates
