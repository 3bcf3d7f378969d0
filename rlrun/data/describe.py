"""What a set of episode files holds, and all that is wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rlrun.config.schema import DataConfig
from rlrun.data.read import no_episode, read_all
from rlrun.records import Array, Listener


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
    """Of the episodes without a problem. What takes an episode to know is None where there is none."""

    files: int
    episodes: int
    truncated: int  # episodes that were cut off
    skipped: int
    steps: int  # lines
    transitions: int
    state_width: int | None
    state_widths: dict[int, int]  # lines of each width, in faulty episodes too
    distinct_actions: int
    varying_bits: list[int]  # of the ids; 0 is the lowest
    mean_return: float | None
    returns: Spread | None
    rewards: Spread | None
    lengths: Spread | None  # in transitions
    list_sizes: Spread | None
    problems: list[str]


def inspect(paths: Sequence[str], pad_states: bool = False, *, listener: Listener = lambda _: None) -> Description:
    data = DataConfig(tuple(paths), on_error="skip", pad_states=pad_states)
    log, scan = read_all(data, listener)
    returns = Spread.of(log.returns())
    is_line = log.is_line()
    return Description(
        files=log.files,
        episodes=scan.rows.episodes,
        truncated=scan.rows.episodes - int(log.terminal.sum()),
        skipped=len(log.skipped),
        steps=int(is_line.sum()),
        transitions=int(log.starts.sum()),
        state_width=log.state.shape[1] or None,
        state_widths=dict(sorted(scan.widths.items())),
        distinct_actions=len(np.unique(log.ids)),
        varying_bits=log.varying_bits(),
        mean_return=returns.mean if returns else None,
        returns=returns,
        rewards=Spread.of(log.reward[log.starts]),
        lengths=Spread.of(np.diff(log.bounds) - 1),
        list_sizes=Spread.of(np.diff(log.offsets)[is_line]),
        problems=scan.problems or ([] if returns else [no_episode(data)]),
    )
