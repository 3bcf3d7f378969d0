import gzip
import json

import numpy as np
import pytest

from examples.ledger import game
from rlrun.errors import UserError
from rlrun.records import Notice, Reading
from tests.data.episodes import cut, episode, read, read_text, save, step

CLEAN = step(1) + step(2) + cut(3) + episode(4, 5)


def test_the_rows_of_a_cut_off_and_a_finished_episode():
    log = read_text(step(1) + cut(2, Actions=[9]) + step(3, Actions=[3, 8, 3, 5, 8], SelectedAction=5) + step(4, True))
    assert log.state[:, 0].tolist() == [1, 2, 3, 4, 4]
    assert log.ids.tolist() == [7, 3, 9, 3, 8, 5, 7, 3, 3]
    assert log.offsets.tolist() == [0, 2, 3, 6, 8, 9]
    assert log.selected.tolist() == [1, 0, 2, 1, 0]
    assert log.reward.tolist() == [1, 0, 3, 4, 0]
    assert log.terminal.tolist() == [False, False, False, True, False]
    assert log.starts.tolist() == [True, False, True, True, False]
    assert (log.bounds.tolist(), log.returns().tolist(), log.files, log.skipped) == ([0, 2, 5], [1, 7], 1, ())
    types = ["float32", "uint64", "int64", "int32", "float64", "bool", "bool", "int64"]
    assert [array.dtype.name for array in log.arrays()] == types
    assert log.state.flags.c_contiguous and log.state.flags.writeable


@pytest.mark.parametrize("quoted", [int, str])
def test_every_bit_of_an_id_is_kept(quoted):
    ids = [2**63 + 1, 2**63 + 2, 0, 2**64 - 1]
    log = read_text("".join(step(Actions=list(map(quoted, ids)), SelectedAction=quoted(one)) for one in ids) + cut())
    assert log.ids[:4].tolist() == ids and log.selected.tolist() == [0, 1, 2, 3, 0]


@pytest.mark.parametrize(
    ("last", "transitions"),
    [(step(), 2), (step(done=True), 3), (cut(), 2), (step(SelectedAction=..., Reward=...), 2)],
)
def test_three_lines(last, transitions):
    log = read_text(step() + step() + last)
    assert log.starts.sum() == transitions and log.returns().tolist() == [transitions / 2]


def test_no_transition_leads_into_the_next_file():
    save(step(1) + step(2), "episode_1.jsonl")
    save(episode(3), "episode_2.jsonl")
    assert read().bounds.tolist() == [0, 2, 4]


def test_an_episode_without_a_transition_is_dropped():
    assert read_text(cut(1) + episode(2) + cut(3) + step(4)).state[:, 0].tolist() == [2, 2]


def test_one_long_list_does_not_inflate_the_rest():
    assert len(read_text(step() + step(Actions=list(range(5000))) + cut()).ids) == 5004


def renamed(spell):
    names = ("State", "Actions", "SelectedAction", "Reward", "Done", "Truncated")
    return [
        json.dumps({spell(name): line[name] for name in names if name in line}) + "\n"
        for line in map(json.loads, CLEAN.splitlines())
    ]


FORMS = {
    "BOM": "\ufeff" + CLEAN,
    "joined files": "\ufeff" + step(1) + step(2) + cut(3) + "\ufeff\ufeff" + episode(4, 5) + "\ufeff",
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \t\r\n\n"),
    "no last line end": CLEAN.rstrip(),
    "exponent": CLEAN.replace("1e-05", "1E-05"),
    "ids in quotes": CLEAN.replace("[7, 3]", '["7", 3]').replace('Action": 3', 'Action": "3"'),
    "numbers in quotes": CLEAN.replace("1e-05", '"1E-05"').replace('"Reward": 1', '"Reward": "1"'),
    "flags in quotes": CLEAN.replace("true", '"True"').replace("false", '"false"'),
    "flags as numbers": CLEAN.replace("true", "1").replace("false", "0"),
    "camelCase": "".join(renamed(lambda name: name[0].lower() + name[1:])),
    "snake_case": "".join(renamed(lambda name: name.lower().replace("daction", "d_action"))),
    "a spelling for each line": "".join(renamed([str.upper, str.lower, str][n % 3])[n] for n in range(5)),
    "one name in capitals": CLEAN.replace("Truncated", "TRUNCATED"),
    "extra fields": CLEAN.replace("{", '{"At": "12:30", "Info": {"Done": true, "Reward": [9]}, '),
    "extra fields with odd names": CLEAN.replace("{", r'{"a:b": 1, "\"": 2, "\\": 3, "\n": 4, "": 5, "\u00e9": 6, '),
    "many extra fields": CLEAN.replace("{", "{" + "".join(f'"x{n}": 0, ' for n in range(300))),
    "an extra field in another encoding": CLEAN.replace("{", '{"Player": "Zoë", ').encode("cp1252"),
    "a record's defaults": CLEAN.replace("false}", 'false, "Truncated": null}').replace(
        '"Truncated": true', '"SelectedAction": 0, "Reward": 0, "Done": false, "Truncated": true'
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_as_the_clean_file(form):
    events = []
    assert FORMS[form] != CLEAN
    assert read_text(FORMS[form], events=events).fingerprint() == read_text(CLEAN).fingerprint()
    assert not any(isinstance(event, Notice) for event in events)


def test_the_fingerprint_is_of_the_episodes_and_not_of_their_files():
    save(gzip.compress((step(1) + step(2) + cut(3)).encode()), "other/EPISODE_1.JSONL.GZ")
    save("\ufeff", "other/episode_2.jsonl")
    save(episode(4, 5), "other/episode_3.jsonl")
    assert read("other").fingerprint() == read_text(CLEAN).fingerprint()
    changes = [("1e-05", "2e-05"), ("[7,", "[8,"), ('Action": 3', 'Action": 7'), ('d": 1', 'd": 0'), ("false", "true")]
    prints = {read_text(CLEAN.replace(*change, 1)).fingerprint() for change in [("", ""), *changes]}
    assert len(prints) == 6


def test_a_reward_on_a_truncated_line_is_not_lost_in_silence():
    events = []
    assert read_text(step(1) + step(2, Truncated=True), events=events).returns().tolist() == [1]
    assert events[-1].is_warning and "episode_1.jsonl, line 2: the Reward of a Truncated line" in events[-1].text


def test_shorter_states_end_in_zeros():
    states = [[1, 2], [3], [4, 5, 6], [7, 8, 9], [10, 11]]
    log = read_text("".join(step(State=state, done=state[0] == 10) for state in states), pad_states=True)
    assert log.state.tolist() == [[1, 2, 0], [3, 0, 0], [4, 5, 6], [7, 8, 9], [10, 11, 0], [10, 11, 0]]


def test_the_largest_float32_is_read_as_csharp_writes_it():
    assert read_text(episode(3.4028235e38)).state[0, 0] == np.finfo(np.float32).max


def test_max_episodes_stops_the_reading():
    save(episode(1) + episode(2), "episode_1.jsonl")
    save(episode(3) + "never read\n", "episode_2.jsonl")
    save("never read\n", "episode_3.jsonl")
    events = []
    log = read(max_episodes=3, events=events)
    assert (log.returns().tolist(), log.files) == ([1, 2, 3], 2) and events[-1].done == events[-1].total


def test_progress_rises_through_a_large_file_to_its_size(monkeypatch):
    monkeypatch.setattr("rlrun.data.scan._REPORT_SECONDS", 0)
    text, events = episode(1, State=[0.123456] * 1000) * 100, []
    read_text(text, events=events)
    done = [event.done for event in events]
    assert len(done) > 2 and done == sorted(set(done)) and events[-1] == Reading(len(text), len(text))


@pytest.mark.parametrize("content", ["", "\ufeff", "\n\n", step(), cut()])
def test_no_episode_is_an_error(content):
    with pytest.raises(UserError, match=r"no episode in episode_1\.jsonl"):
        read_text(content)


def test_ledger_replays_from_its_log():
    game.export("Data", 20, 0)
    log = read("Data")
    rows = iter(np.flatnonzero(log.starts))

    def as_logged(state, actions):
        row = next(rows)
        ids = log.ids[log.offsets[row] : log.offsets[row + 1]].tolist()
        assert (log.state[row].tolist(), ids) == (state, actions)
        return ids[log.selected[row]]

    assert game.play(as_logged, 20, 0) == pytest.approx(log.returns().mean())
