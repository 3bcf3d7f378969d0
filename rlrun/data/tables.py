"""Turns the logs of a whole table into an episode for each seat, as `self_play.target: own_turns` learns them."""

import numpy as np

from rlrun.data.dataset import Dataset
from rlrun.records import Array


def own_turns(table: Dataset) -> tuple[Dataset, Array]:
    """Gives the seats' episodes, and for each of them the number of the table's episode that it is part of.

    A transition leads from a player's move to its next turn. After a truncation, the last move of each player but the
    one who was to move next has no known outcome, so it only closes that seat's episode.
    """
    assert table.player is not None
    game_of_row = np.repeat(np.arange(len(table.bounds) - 1), np.diff(table.bounds))
    turns = np.flatnonzero(table.is_line())
    turns = turns[np.lexsort((table.player[turns], game_of_row[turns]))]
    games = game_of_row[turns]
    is_last = np.append((np.diff(games) != 0) | (np.diff(table.player[turns]) != 0), True)
    is_terminal = is_last & table.terminal[table.bounds[1:] - 2][games]
    is_lone_turn = is_last & np.roll(is_last, 1) & ~is_terminal
    copies = 1 + is_terminal - is_lone_turn  # A terminal move is repeated as its episode's closing row.
    rows = np.repeat(turns, copies)
    closes = is_last & ~is_lone_turn
    bounds = np.append(0, copies.cumsum()[closes])
    starts = np.ones(len(rows), bool)
    starts[bounds[1:] - 1] = False
    ids, sizes = table.joined_lists(rows)
    seats = Dataset(
        state=table.state[rows],
        ids=ids.view(np.uint64),
        offsets=np.append(0, sizes.cumsum()),
        selected=table.selected[rows] * starts,
        reward=np.where(starts, _paid_until_next_turn(table)[rows], 0),
        terminal=np.repeat(is_terminal, copies) & starts,
        starts=starts,
        bounds=bounds,
        files=table.files,
        skipped=table.skipped,
    )
    return seats, games[closes]


def _paid_until_next_turn(table: Dataset) -> Array:
    """Gives for each row what its player is paid from there on, up to its next turn or the episode's end."""
    assert table.player_reward is not None
    paid = np.zeros(len(table.reward))
    for seat, rewards in enumerate(table.player_reward.T):
        own = np.flatnonzero(table.player == seat)
        edges = np.union1d(own, table.bounds[:-1])
        paid[own] = np.add.reduceat(rewards, edges)[np.searchsorted(edges, own)]
    return paid
