from pathlib import Path

import numpy as np
import pytest

from rlrun import RunError, UserError
from rlrun.errors import DamagedFileError
from rlrun.store import archive
from rlrun.system.files import replacing

PATH = Path("state.safetensors")
STATE = {
    "a": {"b": np.arange(6, dtype=np.int32).reshape(2, 3)[:, 1:], "c": 2**62 + 1},
    "none": None,
    "empty": np.zeros((2, 0)),
}


def test_state_comes_back_as_it_went():
    archive.save(PATH, "checkpoint", STATE)
    np.testing.assert_equal(archive.load(PATH, "checkpoint"), STATE)
    Path("plain").touch()
    assert PATH.stat().st_mode == Path("plain").stat().st_mode


def test_an_array_left_on_disk_is_read_into_its_place():
    archive.save(PATH, "checkpoint", STATE)
    place = np.zeros((3, 2), np.int32)
    archive.load(PATH, "checkpoint", ["a/b"])["a"]["b"].read_into(place[:2])
    assert place.tolist() == [[1, 2], [4, 5], [0, 0]]


@pytest.mark.parametrize("left_on_disk", [[], ["a/b"]])
def test_no_flipped_bit_or_cut_goes_unnoticed(left_on_disk):
    archive.save(PATH, "checkpoint", STATE)
    whole = PATH.read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :] for at in range(len(whole)) for bit in range(8)
    ]
    for damaged in (*flipped, *(whole[:length] for length in range(len(whole)))):
        PATH.write_bytes(damaged)
        with pytest.raises(DamagedFileError):
            archive.load(PATH, "checkpoint", left_on_disk)


def test_a_later_format_or_another_kind_is_refused_by_name(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(archive, "FORMAT_VERSION", 99)
        archive.save(PATH, "checkpoint", STATE)
    with pytest.raises(UserError, match="has format 99"):
        archive.load(PATH, "checkpoint")
    archive.save(PATH, "checkpoint", STATE)
    with pytest.raises(UserError, match="is a checkpoint file, not a weights file"):
        archive.load(PATH, "weights")


def test_a_failed_write_leaves_the_old_file():
    PATH.write_text("old")
    with pytest.raises(RunError, match=r"cannot write state\.safetensors: No space left"), replacing(PATH) as partial:
        partial.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(path, path.read_text()) for path in Path().iterdir()] == [(PATH, "old")]
