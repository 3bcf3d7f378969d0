import pytest

import rlrun
from rlrun import UserError
from tests.data.episodes import episode, read_text, save, step


@pytest.mark.parametrize("name", ["Player", "player", "PLAYER", "_player", "Player "])
@pytest.mark.parametrize("fields", [{}, {"Reward": [1, -1]}])
@pytest.mark.parametrize("on_error", ["fail", "skip"])
def test_a_log_that_names_players_is_refused(name, fields, on_error):
    with pytest.raises(UserError, match="line 1: the line names a Player"):
        read_text(step(**{name: 0}, **fields) + step(done=True, **{name: "1"}, **fields), on_error=on_error)


def test_a_player_is_found_in_any_line_and_reported_once_for_a_file():
    save(episode(1, 2) + step() + episode(3, 4, player=1) * 5)
    (problem,) = rlrun.inspect(".").problems
    assert "line 4: the line names a Player" in problem


def test_names_that_take_turns_are_refused():
    with pytest.raises(UserError, match="line 2: the line names a Player"):
        read_text(step(Player="white") + step(done=True, Player="black"))


def test_a_renamed_field_and_one_name_for_an_episode_are_ignored():
    log = episode(1, 2, Seat=0, Stats={"Player": 1}, Player=None) + episode(4, Player="Ada") + episode(5, Player="Bo")
    assert read_text(log).returns().tolist() == [3, 4, 5]
