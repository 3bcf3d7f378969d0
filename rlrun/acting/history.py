"""What an agent keeps from one step to the next: its frames, its last action and its carry.

`push_inputs` is the compiled twin of `InputStacker.push`.
"""

from rlrun.compiled import copy_into, inlined, is_alive, kernel, span
from rlrun.records import Array, Rollout
from rlrun.spaces.inputs import NO_ACTION, InputLayout, is_flag_set

_is_flag_set = inlined(is_flag_set)


@inlined
def _begins_episode(rollout: Rollout, t: int, lane: int) -> bool:
    """Is about the observation that follows this time step."""
    return bool(rollout.episode_end[t, lane] or rollout.episode_step[t, lane] == 0)


@kernel
def push_inputs(inputs: Array, rollout: Rollout, layout: InputLayout, blank: int, t: int) -> None:
    """Writes the input rows that follow the time step `t`."""
    _, lanes, agents, width = rollout.obs.shape
    older = (layout.stack - 1) * width
    for lane in range(lanes):
        is_new = _begins_episode(rollout, t, lane)
        for agent in range(agents):
            row = inputs[t + 1, lane, agent]
            if is_new:
                for column in range(older):
                    row[column] = blank
            else:
                copy_into(span(row, 0, older), span(inputs[t, lane, agent], width, older))
            copy_into(span(row, older, width), rollout.obs[t + 1, lane, agent])
            has_acted = not is_new and is_alive(rollout.alive, (t, lane, agent))
            last_action = rollout.action[t, lane, agent] if has_acted else NO_ACTION  # unused with branches
            for column in range(len(row) - older - width):
                row[older + width + column] = _is_flag_set(layout, column, agent, last_action)


@kernel
def reset_carries(carries: Array, rollout: Rollout, t: int) -> None:
    """An agent passes no carry on to a new episode, or from a time step at which it did not act."""
    _, lanes, agents, size = carries.shape
    for lane in range(lanes):
        for agent in range(agents):
            if _begins_episode(rollout, t, lane) or not is_alive(rollout.alive, (t, lane, agent)):
                for unit in range(size):
                    carries[t + 1, lane, agent, unit] = 0
