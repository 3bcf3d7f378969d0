"""Looks through a replay for inputs that act as a clock."""

import numpy as np

from rlrun.networks.outliers import evenly_sampled
from rlrun.replay.buffer import Replay
from rlrun.spaces.clocks import MOST_ROWS, clock_inputs
from rlrun.spaces.observations import ObservationSpec


def clocks_in(replay: Replay, observation: ObservationSpec) -> list[str]:
    """Reads the first agent of the first lane. The slot after an episode's last step starts no transition."""
    if not any(part.is_measure for part in observation.parts):
        return []
    ring = replay.ring
    written = int(ring.written[0])
    length = len(ring.starts) // replay.lanes
    slots = np.arange(max(written - length + 1, 0), written) % length * replay.lanes
    acted = ring.starts[slots] if ring.alive is None else ring.starts[slots] & ring.alive[slots, 0]
    episodes = int(np.count_nonzero(~ring.starts[slots]))
    return clock_inputs(observation, ring.obs[evenly_sampled(slots[acted], MOST_ROWS), 0], episodes)
