"""Asks a policy what it would have chosen in each logged state."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rlrun.actions.sets import Listed
from rlrun.data.dataset import Dataset
from rlrun.errors import UserError
from rlrun.networks.candidates import Candidates
from rlrun.networks.network import Extras, Network
from rlrun.records import Array

_ROWS_AT_ONCE, _IDS_AT_ONCE = 4096, 1 << 18


def require_estimable(network: Network) -> None:
    """Refuses a policy that is not a function of one logged state."""
    task = network.task
    obstacles = {
        "a turn-based game, whose return depends on the opponent": task.takes_turns,
        "a team": task.team,
        "images": task.observation.kind == "frames",
        **dict.fromkeys(network.history_keys, True),
        "sets": task.observation.sets,
        "continuous actions": task.action.bins,
        "network.branching": task.action.branched,
    }
    for name in filter(obstacles.get, obstacles):
        raise UserError(f"--data cannot estimate a policy with {name}; judge it by playing")


def require_fitting(network: Network, dataset: Dataset) -> None:
    task = network.task
    width = dataset.state.shape[1]
    if dataset.players:
        raise UserError("--data: the logged lines name a Player, and a turn-based game has no estimate; play it")
    if not (task.takes_states_of(width) if task.id_bits else task.observation.inputs == width):
        raise UserError(f"--data: the logged states have {width} values, and the policy takes {task.describe()}")
    if not task.id_bits and (highest := int(dataset.ids.max())) >= task.action.count:
        raise UserError(f"--data: an id must be an action's index, below {task.action.count}, and one is {highest}")


def chosen_positions(network: Network, dataset: Dataset, rows: Array) -> Array:
    """Gives the position of the policy's action in each row's list."""
    best = Listed(network.task.action).best
    pieces = valued_lists(network, dataset, rows)
    return np.concatenate([best(q, lists).numpy() - firsts for q, lists, firsts in pieces])


@torch.no_grad()
def valued_lists(network: Network, dataset: Dataset, rows: Array) -> Iterator[tuple[Tensor, Candidates, Array]]:
    """Yields, for a piece of the rows at a time: each legal id's Q-value, the lists, and where each one begins."""
    ends = np.cumsum(np.diff(dataset.offsets)[rows])
    numbers = ends // _IDS_AT_ONCE + np.arange(len(rows)) // _ROWS_AT_ONCE
    for piece in np.split(rows, np.flatnonzero(np.diff(numbers)) + 1):
        ids, sizes = dataset.joined_lists(piece)
        lists = Candidates.of(ids, sizes, network.device)
        states = _observations(network, dataset.state[piece])
        if network.task.id_bits:
            q, _ = network.predict(states, None, Extras(candidates=lists))
        else:
            q = network.predict(states)[0][lists.row, lists.ids]
        yield q.cpu(), Candidates.of(ids, sizes, torch.device("cpu")), sizes.cumsum() - sizes


def _observations(network: Network, states: Array) -> Tensor:
    """Converts logged states to the network's input. Logs hold a discrete observation as a one-hot vector."""
    observation = network.task.observation
    if observation.kind == "index":
        rows = states.argmax(axis=1)[:, None].astype(observation.dtype)
    else:
        rows = np.pad(states, ((0, 0), (0, observation.width - states.shape[1])))
    return torch.from_numpy(rows).to(network.device)
