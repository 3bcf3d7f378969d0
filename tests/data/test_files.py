from pathlib import Path

import pytest

from rlrun.data.files import episode_files
from rlrun.errors import UserError
from tests.data.episodes import save

FOLDER = "Zoë's [v2] 日志"


def names(*paths):
    return [file.name for file in episode_files(paths)]


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    data = ["episode_10.jsonl", "episode_1.jsonl", "EPISODE_2.JSONL", "episode_3.jsonl.gz"]
    for name in [*data, "episode_1.jsonl.meta", "episode_1.jsonl.bak", "notes.txt", ".partial-episode_4.jsonl"]:
        save("", f"{FOLDER}/{name}")
    Path(FOLDER, "episode_5").mkdir()


@pytest.mark.parametrize("path", [FOLDER, f"{FOLDER}/*", f"{FOLDER}/**", "Zo*", f"~/{FOLDER}"])
def test_natural_order_without_side_files(path, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert names(path) == ["episode_1.jsonl", "EPISODE_2.JSONL", "episode_3.jsonl.gz", "episode_10.jsonl"]


def test_a_file_or_a_glob_may_have_any_name(tmp_path):
    assert names(f"{FOLDER}/notes.txt") == names(f"{tmp_path}/**/*.txt") == ["notes.txt"]
    assert names(f"{FOLDER}/episode_1.jsonl.bak") == ["episode_1.jsonl.bak"]


def test_side_files_that_a_shell_adds_are_no_data():
    assert names(*map(str, Path(FOLDER).glob("episode_1.*"))) == ["episode_1.jsonl"]


def test_a_list_keeps_its_order_and_takes_each_file_once():
    Path("link").symlink_to(FOLDER)
    found = names(f"{FOLDER}/episode_10.jsonl", FOLDER, "link")
    assert found == ["episode_10.jsonl", "episode_1.jsonl", "EPISODE_2.JSONL", "episode_3.jsonl.gz"]


def test_a_file_beside_its_packed_copy_is_refused():
    save("", f"{FOLDER}/episode_3.jsonl")
    with pytest.raises(UserError, match="the same episodes twice"):
        names(FOLDER)


@pytest.mark.parametrize(
    ("path", "problem"),
    [("Data", "there is no file or folder Data"), (".", "has no episode_"), ("Data/*.gz", "no episode file matches")],
)
def test_nothing_to_read(path, problem):
    with pytest.raises(UserError, match=problem):
        names(FOLDER, path)
