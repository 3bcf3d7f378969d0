"""Workers behind a relay, as on a cluster, with real processes and no Ray. `make test-ray` adds Ray."""

import socket
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import rlrun
from rlrun import ConfigError, RunError
from rlrun.envs import registry
from rlrun.envs.remote.journal import Journal
from rlrun.envs.remote.node import Node, Reply
from rlrun.envs.remote.relay import Relay
from rlrun.envs.workers.vector_env import Workers
from rlrun.records import Notice
from tests.support import CARTPOLE, metrics_of, slow, small_config, weights_of

TAXI = {"id": "Taxi-v4", "max_episode_steps": 15}
DRAGON = {"factory": "examples.dragon:Dragon", "api": "mappo"}


class NodesHere:
    """A transport whose nodes are in this process. `dies(lanes, command, steps)` says when to kill a worker."""

    def __init__(self, dies, listener, make_host, shares):
        steps = dict.fromkeys(shares, 0)

        class Mortal(Node):
            def ask(self, command, timeout):
                steps[self._worker.lanes] += command[0] == "step"
                if dies(self._worker.lanes, command, steps[self._worker.lanes]):
                    self._worker.process.kill()
                    self._worker.process.join()
                return super().ask(command, timeout)

        self.relays = {own: Relay(partial(Mortal, make_host, own, version("rlrun")), own, listener) for own in shares}

    def exchange(self, commands, timeout):
        return [self.relays[lanes].ask(command, timeout) for lanes, command in commands.items()]

    def close(self):
        for relay in self.relays.values():
            relay.close()


@pytest.fixture
def killing(monkeypatch):
    def install(dies):
        def start_workers(config, make_host, closers, listener):
            return Workers(config, partial(NodesHere, dies, listener, make_host))

        monkeypatch.setattr(registry, "_start_workers", start_workers)

    return install


def at_steps(*numbers):
    """Kills the worker that has the last of three lanes."""
    return lambda lanes, command, steps: 2 in lanes and command[0] == "step" and steps in numbers


def rebuilds(events):
    return sum(isinstance(event, Notice) and "is built again" in event.text for event in events)


def assert_same_runs(one, other):
    assert weights_of(one) == weights_of(other)
    assert Path(one, "episodes.csv").read_text() == Path(other, "episodes.csv").read_text()
    assert [row.get("eval_return") for row in metrics_of(one)] == [row.get("eval_return") for row in metrics_of(other)]


@pytest.mark.slow
def test_a_team_is_rebuilt_in_the_middle_of_an_episode_that_a_resume_rebuilt(killing):
    config, events = small_config(DRAGON, env__num_envs=3, train__steps=300, network__mixer="qmix"), []
    rlrun.train(config, {"eval.episodes": 0}, "whole")
    rlrun.train(config, {"eval.episodes": 0, "train.steps": 150}, "broken")
    killing(at_steps(2))
    assert rlrun.resume("broken", {"train.steps": 300, "env.workers": 2}, listener=events.append).exact_resume
    assert rebuilds(events) == 1
    assert weights_of("broken") == weights_of("whole")


@pytest.mark.parametrize(
    ("env", "settings", "deaths"),
    [
        (TAXI, {"train__overlap": True, "eval__episodes": 0}, (15, 53)),  # Step 15 ends an episode.
        slow({"factory": "tests.habits:GlobalDice"}, {"eval__shared_env": True, "eval__every": 150}, (57, 66)),
        slow({"factory": "tests.habits:NoneAtTheEnd"}, {"eval__num_envs": 3, "eval__episodes": 4}, (14,)),
    ],
)
def test_deaths_change_no_bit(env, settings, deaths, killing):
    config, events = small_config(env, env__num_envs=3, train__steps=300, **settings), []
    rlrun.train(config, out="whole")
    killing(at_steps(*deaths))
    assert rlrun.train(config, {"env.workers": 1}, "broken", listener=events.append).exact_resume
    assert rebuilds(events) == len(deaths) * (2 if "eval__num_envs" in settings else 1)
    assert_same_runs("broken", "whole")


@pytest.mark.slow
def test_a_rebuilt_worker_takes_the_earlier_calls_at_their_steps(killing):
    config = small_config({"factory": "tests.envs.curriculum:Drifting", "num_envs": 3}, train__steps=300)
    config |= {"log": {"every": 30, "info": ["drift"]}, "eval": {"every": 150, "episodes": 3, "num_envs": 3}}
    config["train"]["callbacks"], events = [{"type": "tests.envs.curriculum:MoreDrift"}], []
    rlrun.train(config, out="whole")
    killing(at_steps(12, 62))
    rlrun.train(config, {"env.workers": 1}, "broken", listener=events.append)
    assert rebuilds(events) == 3  # Evaluation takes fewer than 62 steps.
    assert_same_runs("broken", "whole")
    assert metrics_of("broken")[-1]["eval_drift"] == metrics_of("whole")[-1]["eval_drift"] >= 9


def test_an_episode_that_does_not_repeat_stops_the_run_with_a_checkpoint(killing):
    killing(at_steps(48))
    config = small_config(CARTPOLE | {"wrappers": ["tests.games:IgnoresSeed"], "num_envs": 3, "workers": 1})
    with pytest.raises(RunError, match=r"signal 9.*another episode, so the environment does not follow") as caught:
        rlrun.train(config, out="run", listener=print)
    assert "step 141 is saved" in caught.value.__notes__[-1]
    with pytest.warns(RuntimeWarning, match="in 3 of 3 lanes .* cut as truncated"):
        assert rlrun.resume("run", {"env.workers": 0, "train.steps": 150}).steps == 150


@pytest.mark.slow
def test_a_worker_that_keeps_dying_ends_the_run_with_a_checkpoint(killing):
    killing(lambda lanes, command, steps: steps >= 48)  # Its successors die before they have replayed anything.
    config, events = small_config(env__num_envs=3, train__steps=300, eval__episodes=0), []
    with pytest.raises(RunError, match=r"lanes 0 to 2 was ended by signal 9.*died 4 times") as caught:
        rlrun.train(config, {"env.workers": 1}, "broken", listener=events.append)
    assert rebuilds(events) == 3 and "step 141 is saved" in caught.value.__notes__[-1]
    rlrun.resume("broken", {"env.workers": 0})
    rlrun.train(config, out="whole")
    assert weights_of("broken") == weights_of("whole")


def journal_of_two_lanes(can_replay_actions):
    """Lane 0 is in its first episode. Lane 1's ended in the second of three steps, and a call came after that."""
    journal, observed = Journal(), {"obs": np.zeros((2, 1))}
    journal.record(("open",), 1, Reply((0, can_replay_actions), {}, {}))
    journal.record(("restart", 0, {0: 7, 1: 4}, None), 1, Reply(None, observed, {}))
    for actions, ends in (([10, 11], [False, False]), ([20, 21], [False, True]), ([30, 31], [False, False])):
        journal.record(("step", 0, actions), 1, Reply(None, observed, {"episode_end": ends}))
        if any(ends):
            journal.record(("copies", "stop_isolating"), 1, Reply(None, {}, {}))
    return journal


def test_the_journal_keeps_the_open_episodes_and_the_calls_in_their_order():
    assert [entry.command for entry in journal_of_two_lanes(True).entries_before(("step",))] == [
        ("open",),
        ("restart", 0, {0: 7}, None),
        ("replay_action", 0, 0, 10),
        ("replay_action", 0, 0, 20),
        ("restart", 0, {1: 5}, None),
        ("copies", "stop_isolating"),
        ("replay_action", 0, 0, 30),
        ("replay_action", 0, 1, 31),
    ]


def test_lanes_that_cannot_replay_are_rebuilt_only_for_new_episodes():
    journal = journal_of_two_lanes(False)
    assert journal.entries_before(("step",)) is None
    assert len(journal.entries_before(("restart", 0, {0: 8, 1: 9}, None))) == 2


@pytest.fixture
def dead_address():
    """A port of this test's own, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.ray": "local"}, "expected `auto` or the HOST:PORT"),
        ({"env.ray": ""}, "expected `auto` or the HOST:PORT"),
        ({"env.workers": 0}, "there are none; set env.workers"),
        ({"env.wrappers": ["__main__:Mine"]}, "the nodes cannot import __main__:Mine"),
        ({"eval.env.ray": "auto"}, "eval.env.ray: cannot apply"),
        ({}, "env.ray: cannot join 127.0.0.1:"),
    ],
)
def test_refusals(overrides, message, dead_address):
    with pytest.raises(ConfigError, match=message):
        rlrun.train(small_config(CARTPOLE | {"workers": 1, "ray": dead_address}), overrides, "run")
    assert not Path("run").exists()


def test_a_missing_extra_is_named(dead_address, monkeypatch):
    monkeypatch.setattr("rlrun.system.cluster.find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"env\.ray: install the `ray` extra"):
        rlrun.train(small_config(CARTPOLE | {"workers": 1, "ray": dead_address}))


def test_a_sweep_on_a_cluster_refuses_workers_of_their_own_there(dead_address):
    with pytest.raises(ConfigError, match=r"env\.ray: cannot apply with --ray"):
        rlrun.sweep(small_config(CARTPOLE | {"workers": 1, "ray": dead_address}), ray=dead_address)


@pytest.mark.slow
def test_a_run_whose_cluster_is_gone_plays_on_this_machine(dead_address):
    rlrun.train(small_config(train__steps=120), out="run")
    expected, path = rlrun.evaluate("run").returns, Path("run/config.yaml")
    path.write_text(path.read_text().replace("ray: null", f"ray: {dead_address}").replace("workers: 0", "workers: 1"))

    assert rlrun.evaluate("run", {"eval.num_envs": 2}).returns == expected
    assert rlrun.collect("run", out="logs", episodes=1).steps
    checked = rlrun.check(path)
    assert not checked.problems and "training would fail: env.ray: cannot join" in checked.warnings[0]
    with pytest.raises(ConfigError, match="cannot join") as caught:
        rlrun.resume("run")
    assert "env.ray=null" in caught.value.__notes__[0]
    with pytest.raises(ConfigError, match="cannot join"):
        rlrun.evaluate("run", {"eval.num_envs": 2, "env.ray": dead_address})
    with pytest.raises(ConfigError, match="one episode at a time plays in this process"):
        rlrun.evaluate("run", {"env.ray": dead_address})
