import json
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import rlrun
from rlrun.store.checkpoints import load_checkpoint
from tests.agents import advance, small_agent
from tests.support import (
    CARTPOLE,
    DEFAULT_AGENT,
    LAKE,
    game,
    metrics_of,
    pqn_config,
    run_cli,
    save_config,
    small_config,
    weights_of,
)
from tests.turns.games import TICTACTOE, game_config, spiel

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:The values exceed")

CASES = {
    "cartpole": small_config(),
    "defaults": small_config(env__num_envs=2, **DEFAULT_AGENT | {"algorithm__lr": 1e-3}),
    "torch": small_config(backend="torch", network__dueling=True, algorithm__target_tau=0.3),
    "lanes": small_config(env__num_envs=3, algorithm__n_step=4, algorithm__train_freq=10, network__layer_norm=True),
    "standardized": small_config(network__standardize=True, algorithm__learning_starts=200),
    "long cycles": small_config(algorithm__train_freq=300, algorithm__gradient_steps=50),
    "shaped lake": small_config(
        {"id": "FrozenLake8x8-v1"}, shaping=[{"type": "grid_progress"}, {"type": "goal_distance"}]
    ),
    "taxi": small_config({"id": "Taxi-v4"}),
    "table": small_config({"id": "Taxi-v4", "kwargs": {"is_rainy": True}, "stepping": "table", "num_envs": 5}),
    "blackjack": small_config({"id": "Blackjack-v1"}),
    "prioritized": small_config(replay__prioritized=True, env__num_envs=2, algorithm__n_step=3, network__frame_stack=3),
    "rainbow": small_config(
        {"id": "Taxi-v4", "max_episode_steps": 30},
        network={"head": {"type": "quantile", "quantiles": 4}, "noisy": True, "dueling": True, "frame_stack": 2},
        algorithm={"munchausen": True, "n_step": 3},
        replay__prioritized=True,
    ),
    "shared rows and skipped zeros": small_config(
        {"id": "lbforaging:Foraging-2s-8x8-2p-2f-coop-v3", "api": "gymnasium-team"},
        network__hidden=[128, 128],
        algorithm__batch_size=64,
    ),
    "lambda": small_config(algorithm__td_lambda=0.8),
    "memory": small_config(
        env__num_envs=2,
        network={"memory": "gru", "memory_size": 8},
        algorithm={"sequence_length": 5, "burn_in": 2, "n_step": None},
        replay__prioritized=True,
    ),
    "team memory": small_config(
        {"factory": "examples.dragon:Dragon", "api": "mappo", "num_envs": 2, "workers": 1, "team_reward": "mean"},
        network={"memory": "gru", "memory_size": 8, "mixer": "qmix"},
        algorithm__sequence_length=3,
        train__overlap=True,
    ),
    "negamax": game_config(spiel("pig", winscore=8), env__num_envs=2, algorithm__n_step=2, replay__prioritized=True),
    "own turns": game_config(
        spiel("pig", winscore=8, players=3) | {"num_envs": 3, "workers": 2, "max_episode_steps": 11},
        network={"memory": "gru", "memory_size": 4},
        algorithm__sequence_length=2,
        shaping=[{"type": "step", "reward": -0.01}],
        self_play__past_opponents=0.5,
        train__overlap=True,
    ),
    "aec": game_config(TICTACTOE, self_play__target="own_turns", backend="torch"),
    "minatar": small_config(
        {"id": "MinAtar/Breakout-v1", "kwargs": {"sticky_action_prob": 0.6}}, network__frame_stack=2
    ),
    "pqn": pqn_config(network__standardize="auto", algorithm__reward_scale="auto", network__frame_stack=2),
    "pqn on torch": pqn_config({"id": "Taxi-v4"}, backend="torch", train__overlap=True),
    "pqn with memory": pqn_config(
        {"factory": "examples.dragon:Dragon", "api": "mappo", "team_reward": "mean"},
        network={"memory": "gru", "memory_size": 8, "mixer": "qmix"},
        algorithm__batch_size=2,
    ),
    "pqn in a game": pqn_config(spiel("pig", winscore=8, players=3)),
    "compiled": small_config({"factory": "examples.snake:Snake", "num_envs": 3, "max_episode_steps": 20}),
    "compiled in workers": pqn_config({"factory": "tests.envs.compiled:Maze", "workers": 2, "max_episode_steps": 9}),
    "lunar lander": small_config({"id": "LunarLander-v3"}),
}
QUICK = ("cartpole", "defaults", "torch", "lanes", "standardized", "long cycles", "shaped lake", "taxi", "negamax")
QUICK += ("pqn", "compiled")


def checkpoints(run):
    return sorted(Path(run, "checkpoints").glob("*.safetensors"))


def assert_same_run(first, second):
    assert weights_of(first) == weights_of(second)
    assert Path(first, "episodes.csv").read_bytes() == Path(second, "episodes.csv").read_bytes()
    steps = [row["step"] for row in metrics_of(second)]
    assert steps == sorted(set(steps))


@pytest.mark.parametrize("case", [one if one in QUICK else pytest.param(one, marks=pytest.mark.slow) for one in CASES])
def test_a_resumed_run_ends_with_the_same_bits(case):
    whole = rlrun.train(CASES[case], out="whole")
    rlrun.train(CASES[case], {"train.steps": 37}, out="pieces")
    for steps in (333, 334, 777, 1000):
        result = rlrun.resume("pieces", {"train.steps": steps})
    assert result.exact_resume and result.updates == whole.updates >= 90
    assert_same_run("whole", "pieces")


def test_an_episode_longer_than_the_action_buffer_is_rebuilt():
    config = small_config(
        {"id": "CliffWalking-v1"},
        algorithm__epsilon=0.0,
        algorithm__learning_starts=19_900,
        log__every=10**6,
        eval__episodes=0,
    )
    assert rlrun.train(config, {"train.steps": 19_950}, out="pieces").episodes == 0
    assert rlrun.resume("pieces", {"train.steps": 20_200}).exact_resume
    rlrun.train(config, {"train.steps": 20_200}, out="whole")
    assert_same_run("whole", "pieces")


def test_schedule_replay_and_adam_go_on_where_they_were():
    rlrun.train(small_config(train__steps=500), out="run")
    saved, agent = load_checkpoint(Path("run/checkpoints"), print)["agent"], small_agent()
    agent.load_state_dict(saved, print)
    assert agent.source.replay.ring.starts.sum() == 500 and agent.learner.updates == 100
    assert saved["learner"]["moments"].any()
    np.testing.assert_array_equal(agent.learner.moments, saved["learner"]["moments"])
    rlrun.resume("run", {"train.steps": 600})
    assert {row["step"]: row["epsilon"] for row in metrics_of("run")[-2:]} == pytest.approx({500: 0.55, 600: 0.46})


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize("lanes", [1, 8])
def test_ten_syncs_in_500_updates_across_a_resume(backend, lanes):
    settings = {
        "env__num_envs": lanes,
        "backend": backend,
        "algorithm__train_freq": 10,
        "algorithm__learning_starts": 0,
    }
    agent, synced_at = small_agent(algorithm__target_sync_updates=50, **settings), []
    while (before := agent.counters.steps) < 5000:
        if before == 2344:
            saved, agent = agent.state_dict(), small_agent(algorithm__target_sync_updates=50, **settings)
            agent.load_state_dict(saved, print)
        learner, target = agent.learner, agent.learner.target_weights.clone()
        advance(agent, learns=True)
        if not torch.equal(target, learner.target_weights):
            assert torch.equal(learner.weights, learner.target_weights)
            synced_at.append(learner.updates)
    assert (learner.updates, synced_at) == (500, list(range(50, 501, 50)))


@pytest.mark.slow
def test_a_kill_after_a_checkpoint_repeats_no_row():
    config = small_config(game("Faulty", fault="SIGKILL", at=250), eval__episodes=0, checkpoint__every=None)
    Path("mended").touch()
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 500}, out="killed")
    Path("mended").unlink()
    run_cli("resume", "killed", "train.steps=1000", status=-signal.SIGKILL)
    assert metrics_of("killed")[-1]["step"] in (600, 700)
    Path("mended").touch()
    assert rlrun.resume("killed").steps == 1000
    assert_same_run("whole", "killed")
    assert [row["step"] for row in metrics_of("killed")] == list(range(100, 1001, 100))


@pytest.mark.slow
def test_periodic_checkpoints_bound_what_a_kill_loses():
    config = small_config(
        game("Faulty", fault="SIGKILL", at=40_000), checkpoint__every=0, train__steps=50_000, eval__episodes=0
    )
    run_cli("train", save_config(config), "--out", "killed", status=-signal.SIGKILL)
    assert 0 < load_checkpoint(Path("killed/checkpoints"), print)["agent"]["counters"]["steps"] < 40_000
    Path("mended").touch()
    rlrun.resume("killed", {"checkpoint.every": None})
    rlrun.train(config, {"checkpoint.every": None}, out="whole")
    assert_same_run("whole", "killed")
    assert len(checkpoints("killed")) == 2


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), pytest.param("SIGTERM", 143, marks=pytest.mark.slow)])
def test_a_signal_saves_and_another_process_goes_on_exactly(name, status):
    config = small_config(game("Faulty", fault=name, at=630))
    summary = json.loads(run_cli("train", save_config(config), "--out", "stopped", "--json", status=status).stdout)
    assert (summary["stopped"], summary["steps"]) == ("signal", 632)
    Path("mended").touch()
    assert rlrun.resume("stopped").exact_resume
    rlrun.train(config, out="whole")
    assert_same_run("whole", "stopped")


def test_a_signal_in_python_raises_after_saving_and_puts_the_handler_back():
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(rlrun.Interrupted) as stop:
        rlrun.train(small_config(game("Faulty", fault="SIGINT", at=400)), out="run")
    assert stop.value.result.steps == 400 and checkpoints("run")[-1].name.endswith("400.safetensors")
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan_reward", r"lane 0, step 630 .*the reward holds nan"),
        ("nan_obs", r"lane 0, step 630 .*the observation holds nan"),
        ("inf_final_obs", r"lane 0, step 630 .*the observation holds -?inf"),
        ("raise", r"lane 0, step \d+ of episode \d+: step raised ZeroDivisionError: the simulator broke"),
        ("shape", r"lane 0, step .* has shape \(1,\), and its space says \(4,\)"),
        ("old_gym", r"lane 0, step .* step\(\) must return"),
        ("late_mask", r"lane 0, step .* reset\(\) gave none"),
    ],
)
def test_a_failing_environment_is_named_and_loses_nothing(fault, message):
    config = small_config(game("Faulty", fault=fault, at=630), eval__episodes=0)
    with pytest.raises(rlrun.RunError, match=message):
        rlrun.train(config, out="failed")
    assert checkpoints("failed")[-1].name.endswith("629.safetensors")
    Path("mended").touch()
    rlrun.resume("failed")
    rlrun.train(config, out="whole")
    assert_same_run("whole", "failed")


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_divergence_stops_the_run_and_spares_the_checkpoint(backend):
    with pytest.raises(rlrun.RunError, match="training diverged"):
        rlrun.train(small_config(backend=backend, algorithm__lr=1e30, algorithm__loss="mse"), out="run")
    assert np.isfinite(rlrun.load("run", last=True).q_values(np.zeros(4))).all()
    assert load_checkpoint(Path("run/checkpoints"), print)["agent"]["learner"]["updates"] == 0


@pytest.mark.parametrize("damage", ["cut short", "flipped bit"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage):
    rlrun.train(small_config(), out="whole")
    rlrun.train(small_config(train__steps=450), out="run")
    rlrun.resume("run", {"train.steps": 800})
    data = bytearray(checkpoints("run")[-1].read_bytes())
    data[len(data) // 2] ^= 1
    checkpoints("run")[-1].write_bytes(data if damage == "flipped bit" else data[:-9])
    with pytest.warns(RuntimeWarning, match=r"800\.safetensors: damaged.*continuing from step-0*450"):
        rlrun.resume("run", {"train.steps": 600})
    assert rlrun.resume("run", {"train.steps": 1000}).exact_resume
    assert_same_run("whole", "run")


def test_without_a_usable_checkpoint_nothing_is_overwritten():
    rlrun.train(small_config(train__steps=200), out="run")
    before = weights_of("run"), metrics_of("run")
    for path in checkpoints("run"):
        path.write_bytes(b"")
    with pytest.raises(rlrun.UserError, match="no checkpoint can be used"):
        rlrun.resume("run")
    for path in checkpoints("run"):
        path.unlink()
    with pytest.raises(rlrun.UserError, match="holds no checkpoint"):
        rlrun.resume("run")
    assert (weights_of("run"), metrics_of("run")) == before


def test_a_run_killed_before_its_first_checkpoint_starts_over():
    rlrun.train(small_config(), out="whole")
    Path("early").mkdir()
    Path("early/config.yaml").write_bytes(Path("whole/config.yaml").read_bytes())
    rlrun.resume("early")
    assert_same_run("whole", "early")


@pytest.mark.parametrize(
    "env",
    [
        {**CARTPOLE, "wrappers": ["tests.games:IgnoresSeed"]},
        {**CARTPOLE, "stepping": "native", "num_envs": 4},
        game("RemembersLastEpisode", lengths=[7]),
    ],
    ids=["ignores its seed", "native", "remembers"],
)
def test_an_episode_that_cannot_be_rebuilt_is_cut_as_truncated(env):
    first = rlrun.train(small_config(env, train__steps=300), out="run")
    saved, agent = load_checkpoint(Path("run/checkpoints"), print)["agent"], small_agent(env)
    agent.load_state_dict(saved, print)
    ring, cursor = (
        advance(agent, 1).source.replay.ring,
        saved["source"]["replay"]["written"][0] * agent.source.replay.lanes,
    )
    assert ring.starts.sum() == first.steps + agent.source.replay.lanes and not ring.starts[cursor]
    before = np.zeros(saved["source"]["replay"]["obs"].shape, ring.obs.dtype)
    saved["source"]["replay"]["obs"].read_into(before)
    np.testing.assert_array_equal(ring.obs[cursor], before[cursor])
    with pytest.warns(RuntimeWarning, match="cut as truncated"):
        result = rlrun.resume("run", {"train.steps": 600})
    assert not result.exact_resume and result.updates == (result.steps - 100) // 4


def test_a_checkpoint_without_the_replay_warms_up_again():
    rlrun.train(small_config(train__steps=500, checkpoint__replay=False), out="run")
    with pytest.warns(RuntimeWarning, match="holds no replay"):
        result = rlrun.resume("run", {"train.steps": 1000})
    assert (result.exact_resume, result.updates) == (False, 200)


def test_resuming_a_finished_run_after_a_move_changes_nothing():
    first = rlrun.train(small_config(), out="run")
    before = weights_of("run"), weights_of("run", "best"), metrics_of("run")
    moved = Path("run").rename("anders wo ü")
    again = rlrun.resume(moved)
    assert (again.steps, again.stopped, again.best_return) == (1000, "steps", first.best_return)
    assert (weights_of(moved), weights_of(moved, "best"), metrics_of(moved)) == before


@pytest.mark.parametrize("overrides", [{"algorithm.gamma": 0.5}, {"env": {"num_envs": 2}}, {"train.init_from": "x"}])
def test_resume_refuses_what_would_change_the_run(overrides):
    rlrun.train(small_config(train__steps=10), out="run")
    before = Path("run/config.yaml").read_text()
    with pytest.raises(rlrun.ConfigError, match=r"train\.init_from=RUN"):
        rlrun.resume("run", overrides)
    assert Path("run/config.yaml").read_text() == before


def test_the_best_weights_are_judged_again_under_new_evaluation_settings():
    assert rlrun.train("frozenlake", {"train.steps": 8000, "device": "cpu"}, out="run").best_return == 1
    assert rlrun.resume("run", {"eval.max_episode_steps": 5, "train.steps": 8100}).best_return == 0


def test_init_from_starts_both_networks_from_the_donor():
    rlrun.train(small_config(network__standardize=True), out="donor")
    agent = small_agent(train__init_from="donor/last.safetensors", network__standardize=True, seed=5)
    advance(agent, 200).scaling.fit_before_first_update()
    for network in (agent.learner.network, agent.learner.target_network):
        assert {f"weights/{name}": array.tobytes() for name, array in network.arrays().items()} == weights_of("donor")
    assert (
        rlrun.train(
            small_config(train__init_from="donor", network__standardize=True, train__steps=50), out="heir"
        ).steps
        == 50
    )
    assert weights_of("heir") == weights_of("donor", "best")
    for config, message in (
        (small_config(network__hidden=[8]), r"need network\.hidden=\[16\]"),
        (small_config(LAKE), "are for 4 inputs and 2 actions, and FrozenLake8x8-v1 has 64 states and 4 actions"),
    ):
        with pytest.raises(rlrun.ConfigError, match=f"train.init_from: .*{message}"):
            rlrun.train(config, {"train.init_from": "donor"})
