from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rlrun
from rlrun import ConfigError
from tests.agents import advance, agent_of
from tests.live.game import HIGH
from tests.live.support import command, live_config
from tests.offline.logs import offline_config, save_log, step
from tests.support import metrics_of, small_config, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:the predicted start value")
IDS = [HIGH, HIGH + 1]
WALK = [step([0], IDS, IDS[1]), step([1], IDS, IDS[1]), step([2], IDS, IDS[1], 1, True)]


@pytest.fixture
def chain_log():
    save_log(WALK, *([*WALK[:cell], step([cell], IDS, HIGH, 0, True)] for cell in range(3)))


@pytest.fixture
def taxi_log():
    rlrun.train(small_config({"id": "Taxi-v4"}, train__steps=10, eval__episodes=0), out="player")
    rlrun.collect("player", out="Data", episodes=3, epsilon=1)


def values(run):
    return np.array([rlrun.load(run, last=True).q_values([cell], actions=IDS) for cell in range(3)])


def test_offline_weights_go_on_live_with_the_same_values_and_back(chain_log):
    rlrun.train(offline_config(), out="offline")
    config = {"env": {"command": command("chain")}, "train": {"init_from": "offline", "steps": 50}}
    result = rlrun.train(config, out="live")
    assert values("live") == pytest.approx(values("offline"), abs=1e-6)
    assert result.best_return == metrics_of("live")[0]["eval_return"] == 1 and metrics_of("live")[0]["step"] == 0
    rlrun.train(offline_config(train={"init_from": "live", "steps": 1}, algorithm__lr=1e-9), out="again")
    assert values("again") == pytest.approx(values("offline"), abs=1e-5)
    assert rlrun.resume("again", {"train.steps": 3}).steps == 3


@pytest.mark.slow
def test_a_bit_and_a_column_that_the_logs_never_varied_are_learned_live():
    save_log(*([step([5], [0, 1], action, action, True)] for action in (0, 1)))
    rlrun.train(offline_config(), out="offline")
    config = live_config("late", train={"init_from": "offline", "steps": 2500}, algorithm__lr=1e-2)
    rlrun.train(config, out="live")
    assert rlrun.load("live", last=True).q_values([1], actions=[0, 1, 2**40]) == pytest.approx([0, 1, 2], abs=0.1)
    assert rlrun.load("live", last=True).network.torso.standardizer.scale.item() == 0.25


def test_each_batch_has_its_share_of_logged_steps():
    save_log([step([-1, -1], [3, 4, 5], 4, 100, True)])
    agent = advance(agent_of(live_config("shop", data={"path": "Data", "share": 0.25})), 50)
    replay, unit = agent.source.replay, agent.learner.network.value_unit.item()
    batch = replay.sample(0)
    assert (batch.obs[:, 0, 0] == -1).tolist() == [True] * 8 + [False] * 24 and unit == 100
    ids, sizes = replay.joined_lists(batch.slot)
    selected = ids[sizes.cumsum() - sizes + batch.action[:, 0]].view(np.uint64)
    assert ids[:24].tolist() == [3, 4, 5] * 8
    assert batch.reward[:, 0] * unit == pytest.approx([100] * 8 + (selected[8:] % 16).tolist())


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_pretraining_learns_the_logs_before_the_first_step(chain_log, backend):
    data = {"path": "Data", "pretrain_updates": 600}
    result = rlrun.train(
        live_config("chain", data=data, backend=backend, train__steps=1, algorithm__lr=3e-3), out="run"
    )
    assert result.updates == 600 and result.best_return == 1
    assert values("run") == pytest.approx(np.array([[0, 0.81], [0, 0.9], [0, 1]]), abs=0.06)


def test_a_run_with_both_resumes_exactly_and_knows_its_logs(chain_log):
    config = live_config("chain", data={"path": "Data", "pretrain_updates": 20}, train__steps=400, env__num_envs=2)
    rlrun.train(config, out="whole"), rlrun.train(config, {"train.steps": 202}, "parts")
    assert rlrun.resume("parts", {"train.steps": 400}).exact_resume and weights_of("parts") == weights_of("whole")
    Path("Data/episode_1.jsonl").unlink()
    with pytest.raises(ConfigError, match="holds other episodes"):
        rlrun.resume("parts", {"train.steps": 500})


@pytest.mark.parametrize("env", [{}, {"stepping": "table", "num_envs": 2}, {"num_envs": 2, "workers": 1}])
def test_a_masked_environment_stores_its_states_and_indices_and_resumes_exactly(taxi_log, env):
    config = live_config(train__steps=500, data={"path": "Data"}) | {"env": {"id": "Taxi-v4", **env}}
    rlrun.train(config, out="whole"), rlrun.train(config, {"train.steps": 202}, "parts")
    if "stepping" not in env:
        assert rlrun.resume("parts", {"train.steps": 500}).exact_resume and weights_of("parts") == weights_of("whole")
    taxi, policy = gymnasium.make("Taxi-v4").unwrapped, rlrun.load("whole")
    replay = advance(agent_of(config | {"env": {"id": "Taxi-v4"}}), 300).source.replay
    for slot in np.flatnonzero(replay.ring.starts):
        state, following = replay.ring.obs[[slot, slot + 1], 0].argmax(axis=1)
        ids, mask = replay.joined_lists(np.array([slot]))[0], taxi.action_mask(state)
        assert ids.tolist() == np.flatnonzero(mask).tolist()
        assert taxi.P[state][ids[replay.ring.action[slot, 0]]][0][1:3] == (following, replay.ring.reward[slot, 0])
        assert policy.act(state, mask) == policy.act(replay.ring.obs[slot, 0], actions=ids)


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["none", "gru"])
def test_offline_weights_go_on_in_a_discrete_environment(memory):
    rlrun.train(small_config(train__steps=10), out="player")
    rlrun.collect("player", out="Data", episodes=10, epsilon=1)
    rlrun.train(offline_config(network__memory=memory, train__steps=20, eval__env={"id": "CartPole-v1"}), out="offline")
    config = {"env": {"id": "CartPole-v1"}, "train": {"init_from": "offline", "steps": 10}}
    rlrun.train(config, out="live")
    assert rlrun.evaluate("live").returns == rlrun.evaluate("offline").returns
    assert rlrun.resume("live", {"train.steps": 1300}).updates > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": {"command": command("shop")}}, "the logged states have 1 values, and .* has 2"),
        ({"env": {"factory": "tests.games:AnySpace", "kwargs": {"action": "multi"}}}, "Discrete actions"),
        ({"env": {"command": command("sticks")}}, "logged episodes name no Player"),
        ({"replay": {"prioritized": True}}, "replay.prioritized: cannot apply with both"),
    ],
)
def test_refusals(chain_log, settings, message):
    with pytest.raises(ConfigError, match=message):
        rlrun.train(live_config("chain", data={"path": "Data"}) | settings)


def test_logged_ids_must_be_the_environments_indices():
    save_log([step([0, 0, 0, 0], [0, 2], 0, 1, True)])
    with pytest.raises(ConfigError, match="below 2, and one is 2"):
        rlrun.train({"env": {"id": "CartPole-v1"}, "data": {"path": "Data"}})
