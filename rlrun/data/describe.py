"""Describes a set of episode files, and lists all their problems."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rlrun.config.schema import DataConfig
from rlrun.data.read import no_episode, read_all
from rlrun.errors import UserError
from rlrun.records import Array, Listener
from rlrun.system.files import PathLike, path_list


@dataclass(frozen=True)
class Spread:
    min: float
    median: float
    mean: float
    max: float

    @classmethod
    def of(cls, values: Array) -> Self | None:
        if not len(values):
            return None
        return cls(values.min().item(), float(np.median(values)), float(values.mean()), values.max().item())


@dataclass(frozen=True)
class Description:
    """Statistics of the episodes that have no problem. If there is no such episode, the optional fields are None."""

    files: int
    episodes: int
    truncated: int  # episodes that were cut off
    skipped: int
    steps: int  # lines
    transitions: int
    state_width: int | None
    state_widths: dict[int, int]  # lines of each width, in faulty episodes too
    players: int  # 1 where the lines name no Player
    distinct_actions: int
    varying_bits: list[int]  # the bits in which the ids differ; 0 is the lowest
    mean_return: float | None
    returns: Spread | None
    rewards: Spread | None
    lengths: Spread | None  # in transitions
    list_sizes: Spread | None
    problems: list[str]


def inspect(
    paths: PathLike | Sequence[PathLike], pad_states: bool = False, *, listener: Listener = lambda _: None
) -> Description:
    """Check and describe the episodes in folders, files or globs."""
    if not (names := path_list(paths)):
        raise UserError("name at least one folder, file or glob")
    data = DataConfig(tuple(names), on_error="skip", pad_states=pad_states)
    dataset, scan = read_all(data, listener)
    returns = Spread.of(dataset.returns())
    is_line = dataset.is_line()
    return Description(
        files=dataset.files,
        episodes=scan.rows.episodes,
        truncated=scan.rows.episodes - int(dataset.terminal.sum()),
        skipped=len(dataset.skipped),
        steps=int(is_line.sum()),
        transitions=int(dataset.starts.sum()),
        state_width=dataset.state.shape[1] or None,
        state_widths=dict(sorted(scan.widths.items())),
        players=dataset.players or 1,
        distinct_actions=len(np.unique(dataset.ids)),
        varying_bits=dataset.varying_bits(),
        mean_return=returns.mean if returns else None,
        returns=returns,
        rewards=Spread.of(dataset.reward[dataset.starts]),
        lengths=Spread.of(np.diff(dataset.bounds) - 1),
        list_sizes=Spread.of(np.diff(dataset.offsets)[is_line]),
        problems=scan.problems or ([] if returns else [no_episode(data)]),
    )
