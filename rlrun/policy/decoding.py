"""How an export turns values into the environment's own action, where that is a Box, a Tuple or a Dict."""

from typing import NamedTuple

import numpy as np

from rlrun.records import Array
from rlrun.spaces.actions import ActionPart, ActionSpec
from rlrun.spaces.task import TaskSpec


class Decoding(NamedTuple):
    """One agent's tables. The caller's mask has an entry for each value, except for those of a Box's bins."""

    branch_sizes: Array
    mask_starts: Array
    """Where each branch begins in the mask, or -1 for a dimension of a Box."""
    sizes: Array
    """The choices in each dimension. If there is one branch for several, its choice counts through them in C order."""
    numbers: Array
    """What each choice stands for, with the dimensions joined end to end."""

    @classmethod
    def of(cls, action: ActionSpec) -> "Decoding":
        masked = np.where(action.is_binned, 0, action.branch_sizes)
        mask_starts = np.where(action.is_binned, -1, np.cumsum(masked) - masked)
        return cls(np.array(action.branch_sizes), mask_starts, np.array(action.sizes), action.choice_values())

    @property
    def mask_width(self) -> int:
        return int(self.branch_sizes[self.mask_starts >= 0].sum())


def decodings(task: TaskSpec) -> list[Decoding]:
    """Gives each agent's tables, or none if the actions are plain choices."""
    has_parts = all(member.action.parts for member in task.members)
    return [Decoding.of(member.action) for member in task.members] if has_parts else []


def result_parts(task: TaskSpec) -> list[ActionPart]:
    """Gives the parts of the action that an export returns. If a team's differ, that is one flat array of floats."""
    each = {tuple(ActionPart(part.path, part.shape, part.dtype) for part in one.action.parts) for one in task.members}
    if len(each) == 1:
        return list(each.pop())
    return [ActionPart((), (max(len(one.action.sizes) for one in task.members),), "float32")]
