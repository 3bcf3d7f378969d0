"""Many copies of a game in one connection."""

import json
import sys
from pathlib import Path

import pytest

import rlrun
from rlrun import ConfigError, RunError
from rlrun.data.answers import NULL, Framing
from rlrun.data.steps import EntryFault
from tests.live.support import live_config
from tests.support import episodes_of, slow, weights_of

GAME = """
import json, sys
for line in sys.stdin:
    print("[INFO] a tick", [1, 2], sep="\\n", flush=True)
    answers = [one and dict(State=[0], Actions=[0], Reward=1, Done=False) for one in json.loads(line)]
    if "SelectedAction" in line:
        {change}
    print(json.dumps(answers), flush=True)
"""


@pytest.mark.parametrize("env", [{"arenas": 4}, {"arenas": 2, "port": 0}, slow({"arenas": 1})])
def test_arenas_learn_what_as_many_processes_do(env):
    """Evaluation plays in the training arenas, and leaves their episodes as they were."""
    config = live_config("shop", env__num_envs=4, train__steps=400, eval__every=100)
    rlrun.train(config, out="processes")
    assert rlrun.train(config, {f"env.{key}": value for key, value in env.items()}, "arenas").exact_resume
    assert weights_of("arenas") == weights_of("processes") and episodes_of("arenas") == episodes_of("processes")
    assert Path("arenas/game.log").read_text().count("loading") == 4 // env["arenas"]
    together, alone = (rlrun.evaluate(run, episodes=5, last=True).returns for run in ("arenas", "processes"))
    assert together == alone


@pytest.mark.parametrize("game", ["shop", slow("sticks"), slow("glide")])
def test_a_resume_is_exact(game):
    config = live_config(game, env__arenas=6, train__steps=702)
    rlrun.train(config, out="whole"), rlrun.train(config, {"train.steps": 402}, "parts")
    assert rlrun.resume("parts", {"train.steps": 702, "env.arenas": 3}).exact_resume
    assert weights_of("parts") == weights_of("whole")


def test_half_of_the_arenas_evaluate_while_the_others_wait():
    change = "print(line.count('Selected'), 'of', len(answers), file=sys.stderr)"
    command = [sys.executable, "-c", GAME.format(change=change)]
    rlrun.train(live_config(env__command=command, env__arenas=6, env__max_episode_steps=3, train__steps=60), out="run")
    lines = {line.split("] ", 1)[1] for line in Path("run/game.log").read_text().splitlines()}
    assert lines - {"1 of 6"} == {"6 of 6", "3 of 6", "[INFO] a tick", "[1, 2]"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("answers[2] = None", "lane 2, step 1 of episode 0: the answer is null"),
        ("answers[1]['State'] = [0, 0]", "lane 1, .* State has 2 values"),
        ("answers[2]['Reward'] = 'much'", "lane 2, .* Reward: expected"),
        ("answers[1] = 7", "lane 1, .* expected `object`"),
        ("answers.pop()", "lane 0, .* the answer is a list of 2, and env.arenas is 3"),
        ("answers = answers[0]", "lane 0, .* must be a list with an entry for each arena"),
    ],
)
def test_a_fault_names_its_lane(change, message):
    command = [sys.executable, "-c", GAME.format(change=change)]
    with pytest.raises(RunError, match=message + r'(?s:.*)rlrun wrote: \[\{"SelectedAction":0\},'):
        rlrun.train(live_config(env__command=command, env__arenas=3))


def test_each_entry_has_the_accepted_forms_and_the_checks_of_a_line():
    framing = Framing(3)
    entries = [{"state": ["1E-05"], "Level": "a:b"}, None, {"STATE": [2], "done": "True", "Info": {"gold": 1}}]
    for _ in range(2):
        first, waiting, last = framing.answers_in(json.dumps(entries).encode())
        assert (first.state, last.state, last.done, last.info()) == ((1e-5,), (2,), True, {"gold": 1})
        assert waiting is NULL
    with pytest.raises(EntryFault, match="Reward is there twice") as raised:
        Framing(2).answers_in(b'[{"Info":{"a":1}},{"Reward":1,"Reward":2}]')
    assert raised.value.entry == 1
    assert framing.hides_answer(b'Loading[null,{"State":[1],"Actions":[2]},null]', True)
    assert framing.is_answer(b' [ null, {"t":1, "_state":[1') and not framing.is_answer(b'[{"hp":3}]')
    assert not Framing(None).is_answer(b'[{"State":[1]}]')


def test_check_finds_arenas_that_share_a_generator(monkeypatch):
    monkeypatch.setattr("rlrun.evaluation.check.MOST_STEPS", 200)
    assert not rlrun.check(live_config("shop", env__arenas=3)).warnings
    (warning,) = rlrun.check(live_config("one_generator", env__arenas=3)).warnings
    assert "give each arena its own state and its own random generator" in warning


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env__arenas": 4, "env__num_envs": 6}, "env.num_envs: must be a multiple of env.arenas, 4"),
        ({"env__command": None, "env__id": "Taxi-v4", "env__arenas": 4}, "env.arenas: applies to a live game alone"),
        ({"env__arenas": 5000}, "env.arenas"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ConfigError, match=message):
        rlrun.train(live_config("shop", **settings))
