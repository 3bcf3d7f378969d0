import bz2
import gzip
import io
import lzma
import re
import subprocess
import sys
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.data.describe import inspect
from rlrun.data.lines import MAX_LINE_BYTES, MAX_UNPACKED_BYTES
from rlrun.errors import UserError
from rlrun.spaces.id_lists import MAX_ACTIONS
from tests.data.episodes import cut, episode, read, read_text, save, step
from tests.support import ROOT

FAULTS = [
    (step(SelectedAction=4), "SelectedAction 4 is not in Actions"),
    (step(Actions=[2**63 + 1], SelectedAction=2**63 + 2), "is not in Actions"),
    (step(Actions=[3, -1]), "Actions: -1 is no id"),
    (step(Actions=[3, 2**64]), "Actions: 18446744073709551616 is no id"),
    (step(Actions=[3, "0x10"]), "Actions: '0x10' is no id"),
    (step(Actions=[3, 1.8e19]), "Actions: 1.8e+19 is written as a float"),
    (step(Actions=[3, True]), "Actions[1]: expected an id, got `bool`"),
    (step(SelectedAction=3.0), "SelectedAction: 3.0 is written as a float"),
    (step(Actions=[]), "Actions is missing or empty"),
    (step(Actions=list(range(MAX_ACTIONS + 1))), "100,001 ids, and the limit is 100,000"),
    (step(State=[0, "NaN"]), "State[1]: must be a finite number"),
    (step(State=[0, 3.5e38]), "State[1]: must be a finite number within float32's range"),
    (step(State=[0, float("nan")]), "must be a finite number"),
    (step(State=[0, float("-inf")]), "must be a finite number"),
    (step(State=[0, None]), "State[1]: expected `float`, got `null`"),
    (step(State=[0, "0,5"]), "State[1]: expected `float`, got `str`"),
    (step(State=[[0, 1]]), "State[0]: expected `float`, got `array`"),
    (step(State=[]), "State is missing or empty"),
    (step(State=[0, 1, 2]), "State has 3 values, and the one at episode_1.jsonl, line 1 has 2; with data.pad_states"),
    (step(Reward="-Infinity"), "Reward: must be a finite number"),
    (step(Reward=None), "Reward is missing"),
    (step(SelectedAction=...), "SelectedAction is missing"),
    (step(Done=...), "Done is missing"),
    (step(Done="no"), "Done: expected `bool`, got `str`"),
    (step(reward=2), "Reward is there twice, as Reward and as reward"),
    (step().replace("{", '{"At": "1:2", "Reward": 2, '), "Reward is there twice"),
    (step()[:30] + "\n", "the line is cut short"),
    (step().replace("}", ",}"), "trailing comma"),
    (step().strip() + step(), "trailing characters"),
    (step().replace("{", '{"Deep": ' + "[" * 100_000), "nested too deeply"),
    ("[1, 2]\n", "the line: expected `object`, got `array`"),
    ("\0\0\0\n", "malformed"),
]


@pytest.mark.parametrize(("line", "cause"), FAULTS, ids=[cause[:30] for _, cause in FAULTS])
def test_a_fault_is_named_and_costs_only_its_episode(line, cause):
    text, events = episode(1) + "\n" + step(2) + line + step(2, True) + episode(3), []
    with pytest.raises(UserError, match=rf"^episode_1\.jsonl, line 4: .*{re.escape(cause)}"):
        read_text(text)
    log = read_text(text, on_error="skip", events=events)
    assert log.fingerprint() == read_text(episode(1) + episode(3)).fingerprint()
    (message,) = log.skipped
    assert cause in message and message.endswith("(left out: lines 3 to 5)")
    assert events[-1].is_warning and events[-1].text == f"left out 1 faulty episode:\n  {message}"


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (step(done=True, Reward=float("nan")), "finite"),
        (step(done=True, Reward=...), "Reward is missing"),
        (step(done=True, Truncated=True), "Done and Truncated are both true"),
        (cut(Actions=[]), "a closing line needs its legal list"),
    ],
)
def test_a_faulty_last_line_does_not_cost_the_next_episode(last, cause):
    log = read_text(step(1) + last + episode(2), on_error="skip")
    assert log.returns().tolist() == [2] and cause in log.skipped[0]


def test_a_cut_last_line():
    text = episode(1) + episode(2, 3)[:-9]
    with pytest.raises(UserError, match="line 3: the line is cut short"):
        read_text(text)
    assert read_text(text, on_error="skip").returns().tolist() == [1]


def test_files_joined_after_a_cut_off_episode_do_not_become_one_episode():
    text = "\ufeff" + step(1) + step(2) + "\ufeff" + episode(3)
    with pytest.raises(UserError, match=r"line 3: a byte order mark .* files were joined"):
        read_text(text)
    assert read_text(text, on_error="skip").returns().tolist() == [3]


def test_an_odd_first_state_is_the_one_left_out():
    log = read_text(episode(1, State=[1, 2, 3]) + episode(2) + episode(3), on_error="skip")
    assert log.returns().tolist() == [2, 3] and "line 1: State has 3 values" in log.skipped[0]


def test_the_warning_counts_all_and_names_the_first():
    events = []
    assert len(read_text(episode(1) + episode(2, Reward="x") * 25, on_error="skip", events=events).skipped) == 25
    assert "left out 25 faulty episodes" in events[-1].text and "and 15 more" in events[-1].text


def test_skipping_everything_is_an_error_with_the_causes():
    with pytest.raises(UserError, match=r"(?s)no episode in .*is not in Actions"):
        read_text(episode(1, SelectedAction=4), on_error="skip")


def written_by(write):
    write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (episode(1).encode("utf-16"), "UTF-16"),
        (episode(1).encode("utf-16-le"), "UTF-16"),
        (gzip.compress(episode(1).encode()), "end its name in .gz"),
        (f"[{episode(1).strip()}]", "a JSON array"),
        (f"\ufeff[\r\n{episode(1)}]", "a JSON array"),
        (episode(1).replace("{", "{\n"), "indented JSON"),
        (episode(1, 2).replace("\n", "\r"), "bare CR"),
        (b"\x89HDF\r\n\x1a\n\0\0\0\0", "the file is HDF5; write the episodes as JSON Lines"),
        (written_by(lambda file: np.save(file, np.zeros(3))), "a NumPy array"),
        (written_by(lambda file: np.savez(file, np.zeros(3))), ".npz"),
        (safetensors.numpy.save({"weight": np.zeros(3)}), "safetensors"),
        (bz2.compress(episode(1).encode()), "bzip2"),
        (lzma.compress(episode(1).encode()), "xz"),
        (tarfile.TarInfo("episode_1.jsonl").tobuf() + episode(1).encode(), "a tar archive"),
        (b"\x80\x04\x95\x05\0", "pickle"),
        (b"PAR1\x15\x04", "Parquet"),
        (b"SQLite format 3\0", "SQLite"),
        (b"\x12\x34\0\x01", "the file is binary"),
    ],
    ids=range(18),
)
def test_another_format_is_one_problem_that_names_it(content, cause):
    (problem,) = inspect([save(content)]).problems
    assert problem.startswith("episode_1.jsonl, line 1: ") and cause in problem


def test_a_packed_file_that_is_cut_short_keeps_its_whole_episodes():
    save(gzip.compress((episode(1) + episode(2, 3)).encode(), 0)[:-30], "episode_1.jsonl.gz")
    with pytest.raises(UserError, match=r"episode_1\.jsonl\.gz, line 3: the packed file is cut short"):
        read()
    assert read(on_error="skip").returns().tolist() == [1]


def test_nothing_is_kept_of_a_packed_file_with_a_wrong_checksum():
    save(episode(1), "episode_1.jsonl")
    packed = gzip.compress((episode(2) + episode(3)).encode(), 0)
    save(packed.replace(b'"Reward": 2', b'"Reward": 6'), "episode_2.jsonl.gz")
    log = read(on_error="skip")
    assert log.returns().tolist() == [1] and len(log.skipped) == 2 and "CRC check failed" in log.skipped[0]


def test_a_file_that_cannot_be_opened(tmp_path):
    (tmp_path / "episode_1.jsonl").symlink_to("gone")
    with pytest.raises(UserError, match=r"episode_1\.jsonl, line 1: cannot read the file: No such file"):
        read()


CAPPED_INSPECT = """
import psutil, resource
from rlrun.cli.app import app
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (100 << 20),) * 2)
app()
"""
WIDE = episode(1, State=[0] * 50_000).encode()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize(
    ("piece", "size", "cause"),
    [
        (b"0," * MAX_LINE_BYTES, 1 << 30, "line 1: the line is longer than the limit of 8 MiB"),
        (WIDE * 20, MAX_UNPACKED_BYTES + len(WIDE) * 20, "unpacks to more than the limit of 1 GiB"),
        (WIDE * 20, 60 << 20, "set data.max_episodes"),
    ],
    ids=["line", "unpacked", "memory"],
)
def test_too_much_is_refused_under_a_memory_cap(piece, size, cause, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    name = save(gzip.compress(piece) * (size // len(piece)), "episode_1.jsonl.gz")
    done = subprocess.run([sys.executable, "-c", CAPPED_INSPECT, "inspect", name], capture_output=True, text=True)
    assert done.returncode == 2 and cause in done.stderr, done.stderr


def test_padding_past_the_free_memory_is_refused(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**7))
    with pytest.raises(UserError, match=r"padding 502 states to the widest, of 50,000 values, needs 0\.1 GB"):
        read_text(episode(1).encode() * 250 + WIDE, pad_states=True)


NAMES = ["State", "Actions", "SelectedAction", "Reward", "Done", "Truncated", "state", "DONE", "Other"]
SCALARS = st.one_of(
    st.sampled_from([..., None, True, False, 0, 3, 7, -1, 2**64 - 1, 2**64, "3", "NaN", "true", "null"]),
    st.floats(),
    st.text(max_size=3),
)
VALUES = SCALARS | st.lists(SCALARS.filter(lambda value: value is not ...), max_size=3)
CHANGES = st.dictionaries(st.sampled_from(NAMES) | st.text('"\\:a\0é', max_size=2), VALUES, max_size=2)
GOOD = st.sampled_from([step(), step(done=True), cut(), "\n", "\ufeff"])
LINES = st.lists(GOOD | CHANGES.map(lambda changes: step(**changes)), max_size=8)
SPLICES = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), max_size=2)


@settings(max_examples=200)
@given(LINES, SPLICES, st.booleans(), st.booleans())
def test_any_file_gives_a_sound_log_or_the_users_error(lines, splices, is_packed, pad_states):
    content = (episode(1) + "".join(lines)).encode()
    content = bytearray(gzip.compress(content, mtime=0) if is_packed else content)
    for share, length, other in splices:
        place = int(share * len(content))
        content[place : place + length] = other
    name = save(content, "episode_1.jsonl" + ".gz" * is_packed)
    has_problems = bool(inspect([name], pad_states).problems)
    for on_error in ("fail", "skip"):
        try:
            log = read(name, on_error=on_error, pad_states=pad_states)
        except UserError as error:
            assert has_problems and name in str(error)
            continue
        assert bool(log.skipped) == has_problems
        assert np.isfinite(log.state).all() and np.isfinite(log.reward).all()
        assert len(log.state) == len(log.offsets) - 1 == log.bounds[-1] and log.offsets[-1] == len(log.ids)
        assert (log.selected < np.diff(log.offsets)).all() and (np.diff(log.bounds) > 1).all()
        assert np.flatnonzero(~log.starts).tolist() == (log.bounds[1:] - 1).tolist()
        assert not log.starts[np.flatnonzero(log.terminal) + 1].any() and not log.reward[~log.starts].any()
