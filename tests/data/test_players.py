"""Reading the logs of a whole table."""

import numpy as np
import pytest

import rlrun
from rlrun import UserError
from rlrun.data.tables import own_turns
from tests.data.episodes import cut, episode, read_text, save, step


def move(x, player, rewards, done=False):
    return step(x, done, Player=player, Reward=rewards)


@pytest.mark.parametrize("name", ["Player", "player", "_PLAYER"])
def test_seats_and_their_rewards_are_read(name):
    text = step(Reward=[1, "-2"], **{name: 0}) + step(done=True, Reward=[4, 8], **{name: "1"})
    table = read_text(text)
    assert table.player.tolist() == [0, 1, 1] and table.reward.tolist() == [1, 8, 0]
    assert table.player_reward.tolist() == [[1, -2], [4, 8], [0, 0]]
    found = rlrun.inspect(".")
    assert (found.players, found.mean_return, found.transitions, found.problems) == (2, 5, 2, [])
    assert read_text(text.replace("-2", "-3")).fingerprint() != table.fingerprint()


def test_each_seat_gets_an_episode_from_turn_to_turn():
    ended = [(1, 1, [1, 2, 4]), (2, 0, [8, 16, 32]), (3, 0, [64, 128, 256]), (4, 1, [512, 1024, 2048], True)]
    cut_off = [(5, 0, [1, 2, 4]), (6, 1, [8, 16, 32]), (7, 2, [64, 128, 256]), (8, 0, [512, 1024, 2048])]
    seats, games = own_turns(read_text("".join(move(*one) for one in ended + cut_off) + cut(9, Player=1)))
    rows = list(zip(seats.state[:, 0].tolist(), seats.reward.tolist(), seats.terminal.tolist(), strict=True))
    assert [rows[first:end] for first, end in zip(seats.bounds, seats.bounds[1:], strict=False)] == [
        [(2, 8, False), (3, 64 + 512, True), (3, 0, False)],  # What a seat gets before its first move is no reward.
        [(1, 2 + 16 + 128, False), (4, 1024, True), (4, 0, False)],
        [(5, 1 + 8 + 64, False), (8, 0, False)],  # The outcome of its last move is not known.
        [(6, 16 + 128 + 1024, False), (9, 0, False)],
    ]
    assert games.tolist() == [0, 0, 1, 1] and np.flatnonzero(~seats.starts).tolist() == [2, 5, 7, 9]
    assert seats.ids[seats.offsets[:-1] + seats.selected][seats.starts].tolist() == [3] * 6


GOOD = move(1, 0, [0, 0]) + move(2, 1, [1, -1], True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (step(Player=0), "line 3: the line names a Player, and its Reward is one number"),
        (step(Reward=[1, 2]), "line 3: Reward is a list, which only a line that names a Player"),
        (step(), "line 3: Player is missing, and the line at .*line 1 has 2 players"),
        (move(1, 2, [0, 0]), "line 3: Player is 2, and must be from 0 to 1"),
        (move(1, -1, [0, 0]), "line 3: Player is -1; give Player as the seat"),
        (move(1, "white", [0, 0]), 'line 3: Player is "white"; give Player as the seat'),
        (move(1, 0, [0]), "line 3: Reward must be a list with an entry for each of two or more"),
        (move(1, 0, [0, 0, 0]), "line 3: Reward has 3 entries, and the line at .*line 1 has 2 players"),
        (move(1, 0, [0, 1e39]), r"line 3: Reward\[1\]: must be a finite number"),
        (move(1, 0, [0, 0]) + cut(), "line 4: Player is missing"),
        (move(1, 0, [0, 0]) + cut(Player=2), "line 4: Player is 2, and the line at"),
        (move(1, 0, ...) + GOOD, "line 3: Reward is missing"),
    ],
)
def test_a_fault_names_its_line_and_can_be_skipped(text, message):
    with pytest.raises(UserError, match=message):
        read_text(GOOD + text)
    assert read_text(GOOD + text, on_error="skip").player_reward.tolist() == [[0, 0], [1, -1], [0, 0]]


def test_a_table_does_not_mix_with_one_players_episodes():
    save(episode(1, 2) + GOOD)
    assert "line 3: Reward has 2 entries, and the line at" in rlrun.inspect(".").problems[0]


def test_names_that_take_turns_are_refused():
    with pytest.raises(UserError, match="line 2: the line names another Player"):
        read_text(step(Player="white") + step(done=True, Player="black"))


def test_a_renamed_field_and_one_name_for_an_episode_are_ignored():
    log = episode(1, 2, Seat=0, Stats={"Player": 1}, Player=None) + episode(4, Player="Ada") + episode(5, Player="Bo")
    assert read_text(log).returns().tolist() == [3, 4, 5]
