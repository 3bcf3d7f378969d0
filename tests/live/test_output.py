"""What a live game prints beside its answers, and the form in which it gets its ids back."""

import json
import sys
from pathlib import Path

import pytest

import rlrun
from rlrun import RunError
from rlrun.data.answers import Answer, Framing, is_answer
from rlrun.envs.live.controls import ListedIds
from rlrun.spaces.id_lists import IdLists
from tests.live.support import live_config
from tests.support import run_cli

GAME = """
import json, sys, time
{start}
for line in sys.stdin:
    chosen = json.loads(line, parse_int=float).get("SelectedAction")  # Its numbers are doubles.
    {each}
    ids = [str(2**63), str(2**63 + 1), 7]
    assert chosen is None or chosen in ids
    answer = dict(State=[0], Actions=ids) if chosen is None else dict(Reward=int(chosen == ids[1]), Done=True)
    print(json.dumps(answer), flush=True)
"""


def game(start="", each="", **settings):
    command = [sys.executable, "-S", "-c", GAME.format(start=start, each=each)]
    return live_config(**{"env__command": command, "train__steps": 300} | settings)


def test_ids_in_quotes_come_back_in_quotes():
    assert rlrun.train(game()).best_return == 1


def test_each_id_comes_back_as_it_was_written():
    controls = ListedIds(IdLists(), 1)
    controls.take(0, Answer(actions=[3, 3, "007", 2**64 - 1, "3"]))
    chosen = [json.loads(controls.request(0, [position]))["SelectedAction"] for position in range(3)]
    assert chosen == [3, "007", 2**64 - 1]


OTHER_LINES = [
    "{hp:3}",
    '{"info": "the shop is open"}',
    '{"level":"info","msg":"state: ready, done: 1"}',
    '{"log":{"State":1}}',
    "{}",
    "{'hp': 3}",
    "{",
]


def test_lines_without_the_protocols_names_are_logged():
    each = f"[print(one, flush=True) for one in {OTHER_LINES!r}]"
    assert rlrun.train(game(each=each), out="run").best_return == 1
    assert {line.split("] ", 1)[1] for line in Path("run/game.log").read_text().splitlines()} == set(OTHER_LINES)


@pytest.mark.parametrize(
    "line",
    ["{State:[1], Actions:[2]}", "{'reward': 1}", ' { "t": 1, "DONE": true }', '{"t":1,"_state":[1', "{ Done = 1 }"],
)
def test_a_faulty_answer_is_not_taken_for_a_log_line(line):
    assert is_answer(line.encode())


def test_only_a_faultless_answer_counts_as_hidden_behind_text():
    hides_answer = Framing(None).hides_answer
    assert hides_answer(b'Day 2{"Reward":1,"Done":true}', False)
    assert not hides_answer(b"ready, state: 4, actions: 2", True)
    assert not hides_answer(b'INFO {"state":"loading","actions":4}', True)


def test_a_banner_without_a_newline_is_shown_and_the_remedy_works():
    with pytest.raises(RunError, match=r'end that text with a newline(?s:.*)Loading\.\.\.\{"State"'):
        rlrun.train(game("print('Loading...', end='')", env__worker_timeout="1h"))
    assert rlrun.train(game("print('Loading...')", train__steps=5)).steps == 5


def test_a_slow_start_is_named_and_the_remedy_works():
    with pytest.raises(RunError, match=r"raise that if the game needs longer to start(?s:.*)Loading the map"):
        rlrun.train(game("print('Loading the map', flush=True); time.sleep(600)", env__worker_timeout=3))
    assert rlrun.train(game("time.sleep(1)", env__worker_timeout=60, train__steps=5)).steps == 5


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_full_disk_is_one_error_that_names_the_log(stream):
    rlrun.train(game(each=f"print('tick', file=sys.{stream}, flush=True)", train__steps=5), out="run")
    Path("run/game.log").unlink()
    Path("run/game.log").symlink_to("/dev/full")
    shown = run_cli("resume", "run", "train.steps=300", status=1).stderr
    assert shown.count("game.log") == 1 and "No space left" in shown and "Traceback" not in shown
    Path("run/game.log").unlink()
    assert rlrun.resume("run").steps == 300
