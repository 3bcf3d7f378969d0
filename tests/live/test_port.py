"""Games that connect to `env.port`."""

import json
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

import rlrun
from rlrun import ConfigError, RunError
from rlrun.envs.live.callers import MOST_SILENT
from rlrun.records import Waiting
from tests.live.support import Developer, command, live_config
from tests.support import episodes_of, run_cli, save_config, slow, start_cli, weights_of

AWAITED = {"env__command": None, "env__port": 0}


@pytest.fixture(autouse=True)
def short_checks(monkeypatch):
    monkeypatch.setattr("rlrun.evaluation.check.MOST_STEPS", 200)


def test_a_game_that_a_person_starts_is_learned_and_evaluated_in_one_connection():
    with Developer(["chain"]) as developer:
        result = rlrun.train(live_config(**AWAITED), out="run", listener=developer)
        assert developer.processes[0].wait(60) == 0
    assert result.best_return == 1 and result.exact_resume and result.source == "live"
    assert "waiting for the game on 127.0.0.1:" in developer.notices[0] and "press Play" in developer.notices[0]
    with Developer(["chain"]) as developer:
        assert rlrun.evaluate("run", listener=developer).mean_return == 1
    with Developer(["chain"]) as developer:
        checked = rlrun.check(live_config(**AWAITED), listener=developer)
    assert checked.follows_seed and not checked.problems and not checked.warnings


def test_a_command_finds_the_port_and_learns_what_it_does_over_pipes():
    config = live_config("shop", train__steps=300, env__num_envs=2)
    rlrun.train(config, {"eval.shared_env": True}, "pipes")
    shown = run_cli("train", save_config(config), "env.port=0", "--out", "port").stderr
    assert "waiting for the game on 127.0.0.1:" in shown and "Play" not in shown
    assert weights_of("port") == weights_of("pipes")
    assert Path("port/game.log").read_text().count("Shop 1.0, loading") == 2


class AmongStrangers(Developer):
    """Before the game, and again in mid-run, others connect. It notes the addresses that rlrun listens on."""

    SENT = (
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x16\x03\x01\x02",
        b'{"hello":1}\n',
        b'{"state":"ok"}\n',
        b"[null]\n",
        b"{" * (9 << 20),
    )

    def press_play(self, port):
        self.port = port
        self.addresses = [one.laddr.ip for one in psutil.Process().net_connections() if one.laddr.port == port]
        self.silent = [socket.create_connection(("127.0.0.1", port)) for _ in range(MOST_SILENT + 1)]
        self.intrude()
        super().press_play(port)

    def intrude(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        for sent in self.SENT:
            with socket.create_connection(("127.0.0.1", self.port), timeout=120) as stranger:
                try:
                    stranger.sendall(sent)
                    assert stranger.makefile("rb").read() == b'{"Reset":0}\n'  # Reading ends once it is dropped.
                except ConnectionError:
                    assert len(sent) > 1000


def test_strangers_are_dropped_and_harm_nothing():
    class Intruding(rlrun.Callback):
        def on_evaluation(self, *_):
            developer.intrude()

    config = live_config(train__steps=300, **AWAITED)
    with Developer(["shop"]) as alone:
        rlrun.train(config, out="alone", listener=alone)
    with AmongStrangers(["shop"]) as developer:
        rlrun.train(config, out="run", listener=developer, callbacks=Intruding())
    assert developer.addresses == ["127.0.0.1"] and weights_of("run") == weights_of("alone")
    assert Path("run/game.log").read_text().count("no answer; it wrote b'GET / HTTP/1.1") >= 2
    for stranger in developer.silent:
        stranger.close()


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("shop", {}),
        ("shop", {"env__arenas": 4}),
        slow("sticks", {"env__arenas": 2, "eval__episodes": 20}),
        slow("glide", {"env__arenas": 4, "train__overlap": True}),
    ],
)
def test_a_game_that_is_stopped_again_and_again_changes_nothing(game, settings):
    """Its stops fall into training, evaluations and the rebuilding of episodes."""

    class Watching(Developer):
        def press_play(self, port):
            if len(self.processes) > 2:
                saved.append(max(path.name for path in Path("stopped/checkpoints").iterdir()))
            super().press_play(port)

    saved = []
    config = live_config(train__steps=400, eval__every=40, **AWAITED | settings)
    with Developer([game]) as developer:
        whole = rlrun.train(config, out="whole", listener=developer)
    with Watching(*([game, "stop", step] for step in (1, *range(2, 140, 11))), [game]) as developer:
        stopped = rlrun.train(config, out="stopped", listener=developer)
    assert len(developer.processes) > 8 and len(set(saved)) > 3
    assert any("has closed its connection" in text and "is saved" in text for text in developer.notices)
    assert stopped.exact_resume and stopped.best_return == whole.best_return
    assert weights_of("stopped") == weights_of("whole") and episodes_of("stopped") == episodes_of("whole")


def test_a_game_that_ignores_its_seed_goes_on_with_new_episodes():
    config = live_config(train__steps=200, eval__episodes=0, env__arenas=4, **AWAITED)
    with Developer(["unseeded", "stop", 99], ["unseeded"]) as developer:
        result = rlrun.train(config, listener=developer)
    assert result.steps == 200 and not result.exact_resume
    assert any("cut as truncated" in text for text in developer.notices)


def test_a_slow_start_and_a_pause_only_warn():
    config = live_config("shop", "pause", 20, env__port=0, env__worker_timeout=0.5, train__steps=30, eval__episodes=0)
    with pytest.warns(RuntimeWarning, match="rlrun waits on") as warned:
        assert rlrun.train(config).steps == 30
    assert any('rlrun wrote: {"SelectedAction"' in str(one.message) for one in warned)


@pytest.mark.slow
def test_ctrl_c_ends_the_wait_and_the_run_resumes():
    config = save_config(live_config(train__steps=200, eval__episodes=0, **AWAITED))
    process = start_cli("train", config, "--out", "run")
    with Developer(["shop", "stop", 150]) as developer:
        developer.press_play(int(process.stderr.readline().split("127.0.0.1:")[1].split(";")[0]))
        next(line for line in process.stderr if "waiting for the game to come back" in line)
    process.send_signal(signal.SIGINT)
    assert process.communicate() and process.returncode in (130, -signal.SIGINT)
    assert json.loads(Path("run/summary.json").read_text())["steps"] == 149
    assert rlrun.resume("run", {"env.command": command("shop")}).exact_resume


def test_a_game_with_a_faulty_first_answer_is_told_why_and_can_try_again():
    class Mending(Developer):
        def __call__(self, event):
            if event.is_warning:
                self.notices.append(event.text)
                self.press_play(event.port)
            else:
                self.faulty = socket.create_connection(("127.0.0.1", event.port))
                self.faulty.sendall(b'{"State":[1],"Actions":[1]}\n')

    with Mending(["chain"]) as developer:
        checked = rlrun.check(live_config(env__arenas=2, **AWAITED), listener=developer)
    developer.faulty.close()
    assert "dropped a connection: with env.arenas, the answer must be a list" in developer.notices[0]
    assert checked.follows_seed and not checked.problems


def test_a_program_that_ends_is_a_fault():
    config = live_config("shop", "exit", 50, env__port=0, eval__episodes=0)
    with pytest.raises(RunError, match=r"lane 0.*exited with status 3(?s:.*)the dragon ate") as raised:
        rlrun.train(config)
    assert "step 49 is saved" in raised.value.__notes__[0]
    with pytest.raises(RunError, match=r"exited with status 0, and did not answer on port(?s:.*)no scene"):
        rlrun.train(config, {"env.command": [sys.executable, "-c", "print('no scene')"]})


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(ConfigError, match=f"env.port: cannot listen on 127.0.0.1:{port}: Address already in use"):
            rlrun.train(live_config("shop", env__port=port))


def test_python_warns_of_a_wait_that_needs_a_person(recwarn):
    for needs_person in (False, True):
        rlrun.api.listeners.pass_on_warnings(Waiting(f"{needs_person}", port=1, needs_person=needs_person))
    assert [str(one.message) for one in recwarn] == ["True"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env__port": 70_000}, "env.port"),
        ({"env__command": None, "env__port": 0, "env__id": "Taxi-v4"}, "env.port: takes the place of `id`"),
        ({"env__command": None, "env__port": 0, "env__workers": 1}, "env.workers: cannot apply with env.port"),
        ({"env__port": 7450, "eval__env": {"max_episode_steps": 5}}, "eval.env.port: must differ"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ConfigError, match=message):
        rlrun.train(live_config("shop", **settings))


@pytest.mark.parametrize("settings", [AWAITED, {"env__port": 7450}])
def test_a_sweep_needs_a_game_for_each_trial(settings):
    with pytest.raises(ConfigError, match="needs a `command` and `port: 0`"):
        rlrun.sweep(live_config("shop", **settings))
    with pytest.raises(ConfigError, match="needs a `command` and `port: 0`"):
        rlrun.tune(live_config("shop", **settings), search=["algorithm.gamma=[0.8,0.9]"], trials=1)


@pytest.mark.slow
def test_a_sweep_takes_free_ports(trials_in_process):
    result = rlrun.sweep(live_config("chain", env__port=0, env__arenas=4), seeds=2)
    assert result.groups[0].returns == [1, 1]
