"""Experience as it passes from the environments through the actor and the replay to the learner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from rlrun.records.arrays import Array

BEFORE_EPISODE = -1  # the slot of a frame from before the episode's start
NOBODY = -1  # in place of a seat


class Rollout(NamedTuple):
    """T time steps of experience, `[T, lanes, agents, ...]`. A lane is one copy of the environment.

    The first four fields have T + 1 rows: row t is what the agents saw before time step t. Where a step ends an
    episode, the next row already belongs to the new episode, and the `final_` fields hold the old one's last
    observation. A field that a task lacks is None.
    """

    obs: Array
    legal: Array | None
    alive: Array | None
    """Which agents act next. In `final_alive`, which would have acted had the episode gone on."""
    global_state: Array | None
    """`[T + 1, lanes, 1, width]`."""
    action: Array
    """`[T, lanes, agents * branches]`. It is 0 for an agent that is not alive. Most actions have one branch."""
    reward: Array
    reward_weight: Array | None
    """How much of each agent's reward counts towards the team's. None means all of it."""
    terminal: Array
    """Whether the agent terminated, so that the value of what follows is 0."""
    episode_end: Array
    """`[T, lanes]`: whether the lane begins a new episode after this step."""
    episode_step: Array
    """`[T, lanes]`: the step's number in its episode, from 1. It is 0 where the lane made no transition.

    An episode that ends there is truncated at its last observation."""
    success: Array
    """Where an agent terminates or the episode ends: 1 or 0 as the environment reports, or -1 where it does not."""
    final_obs: Array
    final_legal: Array | None
    final_alive: Array | None
    final_global_state: Array | None
    info: Array | None = None
    """`[T, lanes, keys]`: where an episode ends, the numbers of `log.info`. One that is not reported is NaN."""
    player: Array | None = None
    """In a turn-based game, `[T + 1, lanes, 1]`: the seat that has the turn, and that the one agent stands for."""
    final_player: Array | None = None
    """Whose turn a truncation cut off, or `NOBODY`."""
    player_reward: Array | None = None
    """`[T, lanes, players]`: what the move paid each player."""
    player_terminal: Array | None = None

    @classmethod
    def empty(
        cls,
        length: int,
        lanes: int,
        agents: int,
        width: int,
        dtype: Any,
        mask_width: int | None,
        state_width: int = 0,
        branches: int = 1,
    ) -> Self:
        def observed(rows: int, prefix: str) -> dict[str, Any]:
            return {
                f"{prefix}obs": np.zeros((rows, lanes, agents, width), dtype),
                f"{prefix}legal": np.ones((rows, lanes, agents, mask_width), bool) if mask_width else None,
                f"{prefix}alive": np.ones((rows, lanes, agents), bool) if agents > 1 else None,
                f"{prefix}global_state": np.zeros((rows, lanes, 1, state_width), np.float32) if state_width else None,
            }

        return cls(
            **observed(length + 1, ""),
            **observed(length, "final_"),
            action=np.zeros((length, lanes, agents * branches), np.int64),
            reward=np.zeros((length, lanes, agents), np.float64),
            reward_weight=np.ones((length, lanes, agents), np.float64) if agents > 1 else None,
            terminal=np.zeros((length, lanes, agents), bool),
            episode_end=np.zeros((length, lanes), bool),
            episode_step=np.zeros((length, lanes), np.int64),
            success=np.zeros((length, lanes, agents), np.int8),
        )

    def with_absences(self) -> "Rollout":
        """Gives even a lone agent the flags that say whether it is there."""
        return self._replace(alive=np.ones(self.obs.shape[:3], bool), final_alive=np.ones_like(self.terminal))

    def with_players(self, players: int) -> "Rollout":
        length, lanes = self.episode_end.shape
        return self._replace(
            player=np.zeros((length + 1, lanes, 1), np.int64),
            final_player=np.zeros((length, lanes, 1), np.int64),
            player_reward=np.zeros((length, lanes, players)),
            player_terminal=np.zeros((length, lanes, players), bool),
        )

    def first(self, length: int) -> "Rollout":
        """Gives the first time steps, as views of the same memory."""
        dropped = len(self.action) - length
        return Rollout._make(None if field is None else field[: len(field) - dropped] for field in self)

    def of_lanes(self, lanes: range) -> "Rollout":
        """Gives some of the lanes, as views of the same memory."""
        return Rollout._make(None if field is None else field[:, lanes.start : lanes.stop] for field in self)

    def next_obs(self) -> Array:
        """Gives the observation after each step, which is the final one where the episode ended."""
        return np.where(self.episode_end[:, :, None, None], self.final_obs, self.obs[1:])


class ActionRequest(NamedTuple):
    """What the actor asks of the network at one time step, `[lanes, agents, ...]`."""

    inputs: Array
    legal: Array | None
    noise: Array | None
    """`[lanes * agents, noise_width]`, for a noisy network."""
    is_greedy: Array
    """`[lanes, agents * branches]`, like `action`."""
    action: Array
    carry: Array | None = None
    """`[lanes, agents, memory_size]`, for a network with memory."""
    next_carry: Array | None = None
    dice: Array | None = None
    """For mixed moves, like `action`: the random stream from which each choice is drawn, in place of the best one."""


SelectActions = Callable[[ActionRequest], None]
"""Writes the best legal action into `action` wherever `is_greedy` is set, and `next_carry` everywhere."""
Capture = Callable[[Callable[[], None], str, dict[str, Any], dict[str, Any]], Callable[[], None]]
"""Takes work on static tensors, its name, the tensors that it overwrites, and those that it reads and changes.

Returns the same work, perhaps as a CUDA graph.
"""


def eagerly(work: Callable[[], None], *_: object) -> Callable[[], None]:
    return work


class StoredSteps(NamedTuple):
    """The steps to fit input scaling to: a replay's arrays, `[all slots, agents, ...]`, and the `slots` that count."""

    obs: Array
    global_state: Array | None
    slots: Array
    alive: Array
    """`[len(slots), agents]`."""


class Batch(NamedTuple):
    """Transitions to learn from, `[rows, agents, ...]`. The target is `reward + discount * value(next_obs)`.

    The last three fields are `[rows, reward groups]`. A reward group is an agent, or under a mixer the whole team.
    """

    slot: Array
    """`[rows]`: where in the replay each transition starts. It is the key for `update_priorities`."""
    frame_indices: Array
    """`[rows, stack]`: the slots that `obs` is stacked from, oldest first, or `BEFORE_EPISODE`."""
    next_frame_indices: Array
    obs: Array
    legal: Array | None
    alive: Array | None
    global_state: Array | None
    action: Array
    next_obs: Array
    next_legal: Array | None
    next_alive: Array | None
    next_global_state: Array | None
    reward: Array
    """The discounted sum of up to n rewards."""
    discount: Array
    """Gamma to the power of the number of those rewards, or 0 after termination.

    Under negamax it is negative where the other player has the turn in `next_obs`."""
    weight: Array | None
    """The importance weights that undo the bias of prioritized sampling."""


class SequenceBatch(NamedTuple):
    """Sequences to learn from, the longest first. The rows go time step by time step, and in each by sequence.

    Each observation has one row, so a sequence's last row starts no step. A batch is either padded, so that each time
    step has a row for each sequence, or packed, with all unused rows at its end. Fields that `Batch` has too are shaped
    as they are there.
    """

    slot: Array
    """`[sequences]`: where in the replay each one starts. It is the key for `update_priorities`."""
    carry: Array | None
    """`[sequences, agents, memory_size]`: what the actor remembered before the first step."""
    burn_in: Array
    """`[sequences]`: the number of steps that only refresh the carry."""
    offsets: Array
    """`[time steps + 1]`: each time step's first row, and then the number of rows in use."""
    next_row: Array
    """`[rows]`: the row that each row's step led to. A row that starts no step has itself."""
    frame_indices: Array
    obs: Array
    legal: Array | None
    alive: Array | None
    is_valued: Array | None
    """Under a mixer, the agents whose values make up the team's here: those that are alive or were just truncated."""
    global_state: Array | None
    action: Array
    reward: Array
    discount: Array
    trace: Array
    """How much of the target comes from the next row's return. The rest comes from that row's value."""
    is_learned: Array
    """It is false for padding and burn-in, and for an independent learner that did not act."""
    weight: Array | None


@dataclass
class Counters:
    """How far a run has come. `steps` is in the unit of `train.steps`, and a time step steps every lane once."""

    steps: int = 0
    time_steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    """The run's time over all of its commands, as of the last cycle. It is kept only where a schedule follows it."""
    waited_time_steps: int = 0
    """The time steps for which epsilon has waited for a first reward."""
