import json
from pathlib import Path

from examples.ledger import game
from rlrun.data.describe import Spread, inspect
from tests.data.episodes import cut, episode, save, step
from tests.support import run_cli


def test_the_description():
    found = inspect([save(step(1) + step(2) + cut(Actions=[3, 7, 2**63 + 3, 11]) + episode(6))])
    assert (found.files, found.episodes, found.truncated, found.steps, found.transitions) == (1, 2, 1, 4, 3)
    assert (found.state_width, found.distinct_actions, found.varying_bits) == (2, 4, [2, 3, 63])
    assert (found.mean_return, found.returns, found.rewards) == (4.5, Spread(3, 4.5, 4.5, 6), Spread(1, 2, 3, 6))
    assert (found.lengths, found.list_sizes, found.problems) == (Spread(1, 1.5, 1.5, 2), Spread(2, 2, 2.5, 4), [])


def test_ledger_on_the_screen():
    game.export("Data", 30, 0)
    shown = run_cli("inspect", "Data").stdout
    assert "180, which give 180 transitions" in shown and "bits that vary: 0-1, 16-18, 60, 63" in shown


def test_all_problems_at_once_beside_what_could_be_read():
    save(episode(1) + episode(*range(30), SelectedAction=4), "episode_1.jsonl")
    save(episode(2, State=[1]), "episode_2.jsonl")
    shown = run_cli("inspect", ".", status=2)
    assert "1, 0 of them cut off; 2 more left out" in shown.stdout
    assert shown.stderr.count("is not in Actions") == 20 and "31 problems; these are the first 20" in shown.stderr
    found = json.loads(run_cli("inspect", ".", "--json", status=2).stdout)
    assert len(found["problems"]) == 31 and found["problems"][-1].startswith("episode_2.jsonl, line 1: State has 1")
    expected = {"files": 2, "episodes": 1, "steps": 1, "transitions": 1, "state_width": 2, "distinct_actions": 2}
    assert expected.items() <= found.items() and found["mean_return"] == 1


def test_drifting_widths_are_no_problem_when_padded():
    name = save(episode(1, 2) + episode(3, State=[1, 2, 3]))
    found = json.loads(run_cli("inspect", name, "--pad-states", "--json").stdout)
    assert (found["state_width"], found["state_widths"], found["problems"]) == (3, {"2": 2, "3": 1}, [])


def test_no_episode_gives_no_width():
    found = json.loads(run_cli("inspect", save("\ufeff"), "--json", status=2).stdout)
    assert found["episodes"] == 0 and "state_width" not in found and "no episode" in found["problems"][0]
    assert json.loads(run_cli("inspect", "Data", "--json", status=2).stdout) == {
        "error": "there is no file or folder Data"
    }


def test_a_file_of_other_text_gives_a_bounded_list():
    problems = inspect([save("no JSON\n" * 500)]).problems
    assert len(problems) == 101 and "further problems are not listed" in problems[-1]


def test_one_path_needs_no_list():
    save(episode(1, 2), "Data/episode_1.jsonl")
    assert inspect("Data") == inspect(Path("Data")) == inspect([Path("Data")]) == inspect(["Data"])
    assert inspect("Data").transitions == 2
