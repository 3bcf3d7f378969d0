import resource
from pathlib import Path

import numpy as np
import pytest

from rlrun.data.write import Line, write_episode
from rlrun.errors import RunError
from tests.data.episodes import read

IDS = np.array([0, 2**63 + 1, 2**64 - 1], np.uint64)


@pytest.mark.parametrize("suffix", [".jsonl", ".jsonl.gz"])
def test_episodes_come_back_bit_for_bit(suffix):
    states = np.random.default_rng(0).integers(2**32, size=(4, 2000), dtype=np.uint32).view(np.float32)
    states[~np.isfinite(states)] = -0.0
    first = [Line(states[0], IDS, IDS[2], 0.1, False), Line(states[1], IDS[1:], IDS[1], np.float32(2), np.True_)]
    write_episode(Path(f"episode_1{suffix}"), first, None)
    write_episode(Path(f"episode_2{suffix}"), [Line(states[2], range(3), 1, -1, False)], (states[3], [5]))
    log = read()
    assert log.state.tobytes() == states[[0, 1, 1, 2, 3]].tobytes()
    assert log.ids.tolist() == [*IDS.tolist(), *IDS[[1, 2, 1]].tolist(), 0, 1, 2, 5]
    assert (log.selected.tolist(), log.reward.tolist()) == ([2, 0, 0, 1, 0], [0.1, 2, 0, -1, 0])
    assert (log.bounds.tolist(), np.flatnonzero(log.terminal).tolist()) == ([0, 3, 5], [1])


def test_a_write_that_fails_half_way_leaves_no_file():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(RunError, match=r"cannot write episode_1\.jsonl: File too large"):
            write_episode(Path("episode_1.jsonl"), [Line(np.ones(1000), [0], 0, 0, True)], None)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("value", "reward"), [(np.nan, 0), (0, np.inf)])
def test_what_is_not_finite_is_not_written(value, reward):
    with pytest.raises(RunError, match="step 1 is not finite"):
        write_episode(Path("episode_1.jsonl"), [Line(np.array([value]), [0], 0, reward, True)], None)
    assert not list(Path().iterdir())
