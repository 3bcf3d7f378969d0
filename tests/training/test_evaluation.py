import shutil
import subprocess
import time
from pathlib import Path

import imageio.v3 as imageio
import imageio_ffmpeg
import numpy as np
import pytest

import rlrun
from rlrun.records import GridPolicy, TextFrame
from tests.support import LAKE, game, small_config, start_cli


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return rlrun.train("frozenlake", {"device": "cpu"}, out=tmp_path_factory.mktemp("lake")).run


def test_a_policy_that_never_ends_is_capped():
    run = rlrun.train(small_config({"id": "CliffWalking-v1"}, train__steps=1)).run
    capped = rlrun.evaluate(run, {"eval.max_episode_steps": 30}, episodes=3)
    assert (capped.capped, capped.mean_length, capped.optimal_return) == (3, 30, -13)
    assert capped.exact_return == capped.mean_return
    by_default = rlrun.evaluate(run, episodes=1)
    assert (by_default.capped, by_default.mean_length) == (1, 10_000)


def test_the_environments_own_limit_is_no_cap():
    score = rlrun.evaluate(rlrun.train(small_config({"id": "MountainCar-v0"}, train__steps=1)).run)
    assert (score.capped, score.mean_return, score.exact_return) == (0, -200, None)


@pytest.mark.parametrize(
    "overrides",
    [{"env.kwargs": {"is_slippery": True, "success_rate": 0.7}}, {"eval.epsilon": 0.5, "eval.max_episode_steps": 30}],
)
def test_the_exact_return_is_what_played_episodes_average(lake, overrides):
    score = rlrun.evaluate(lake, overrides, episodes=800)
    assert 0.1 < score.exact_return < 0.9
    assert score.mean_return == pytest.approx(score.exact_return, abs=3.5 * score.std_return / 800**0.5)


def test_eval_plays_other_episodes_than_those_that_chose_the_best():
    result = rlrun.train(small_config(eval__episodes=20))
    first, again, other = (rlrun.evaluate(result.run, seed=seed) for seed in (None, 0, 1))
    assert first.episodes == 20 and first.returns == again.returns != other.returns
    assert first.mean_return != result.best_return


def test_a_scorer_chooses_the_best():
    result = rlrun.train(small_config(LAKE, eval__scorer="tests.games:score_by_start_value"))
    assert result.best_return == rlrun.load(result.run).q_values(0).max() == rlrun.evaluate(result.run).score


def test_a_lake_shows_its_walk_policy_and_values(lake):
    events = []
    score = rlrun.evaluate(lake, render=True, video="walk.gif", fps=10, listener=events.append)
    frames = [event for event in events if isinstance(event, TextFrame)]
    assert [frame.step for frame in frames] == list(range(15)) and "\x1b[41mG" in frames[-1].text
    (policy,) = (event for event in events if isinstance(event, GridPolicy))
    row = column = 0
    for arrow in policy.walks[0]:
        assert policy.arrows[row, column] == arrow
        row, column = row + (arrow == "↓"), column + (arrow == "→")
    assert policy.cells[row, column] == "G"
    assert policy.values[0, 0] == pytest.approx(0.95**13, abs=0.03)
    assert (score.video, len(imageio.imread("walk.gif"))) == ("walk.gif", 15)
    assert imageio.immeta("walk.gif")["duration"] == 100


def test_a_gif_that_outgrows_its_memory_keeps_its_beginning(lake, monkeypatch):
    monkeypatch.setattr("rlrun.views.video.MAX_GIF_PIXELS", 4 * 512 * 512)
    with pytest.warns(RuntimeWarning, match="ends after 4 frames"):
        assert rlrun.evaluate(lake, video="walk.gif").mean_length == 14
    assert len(imageio.imread("walk.gif")) == 4


def test_mp4(lake):
    rlrun.evaluate(lake, video="films/walk.mp4", fps=5, episodes=2)
    assert imageio_ffmpeg.count_frames_and_secs("films/walk.mp4") == (30, pytest.approx(6, abs=0.25))
    assert [path.name for path in Path("films").iterdir()] == ["walk.mp4"]


def test_without_text_frames_or_a_display_a_gif_goes_to_the_run_folder():
    score = rlrun.evaluate(rlrun.train(small_config(train__steps=1), out="run").run, render=True)
    frames = imageio.imread("run/eval.gif")
    assert score.video == str(Path("run/eval.gif")) and len(frames) > 3 and np.ptp(frames, axis=0).any()


def test_what_cannot_be_shown_is_said(lake):
    run = rlrun.train(small_config(game("Counter"), train__steps=1)).run
    with pytest.warns(RuntimeWarning, match="no render mode"):
        assert rlrun.evaluate(run, render=True).mean_return == 3
    with pytest.raises(rlrun.UserError, match="cannot make a video"):
        rlrun.evaluate(run, video="a.gif")
    with pytest.raises(rlrun.UserError, match=r"must end in \.gif or \.mp4"):
        rlrun.evaluate(lake, video="a.avi")
    with pytest.raises(rlrun.ConfigError, match=r"network\.hidden: cannot change here"):
        rlrun.evaluate(lake, {"network.hidden": [3]})


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Xvfb"), reason="needs Xvfb")
def test_with_a_display_the_frames_go_to_a_window(lake, tmp_path):
    command = [
        "Xvfb",
        "-displayfd",
        "1",
        "-noreset",
        "-nolisten",
        "tcp",
        "-fbdir",
        tmp_path,
        "-screen",
        "0",
        "640x640x24",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as screen:
        try:
            display, most_lit = f":{screen.stdout.readline().strip()}", 0
            process = start_cli("eval", lake, "--render", "--fps", 10, env={"DISPLAY": display})
            while process.poll() is None:
                most_lit = max(most_lit, np.count_nonzero(np.fromfile(tmp_path / "Xvfb_screen0", np.uint32)))
                time.sleep(0.02)
        finally:
            screen.terminate()
    stdout = process.communicate()[0]
    assert process.returncode == 0 and most_lit > 500 * 500
    assert "actions (14)" in stdout and "episode 1, step" not in stdout
