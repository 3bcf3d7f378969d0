"""What an agent keeps from one step to the next: its frames, its last action and its carry.

`push_row` is the compiled twin of `InputStacker.push`.
"""

from rlrun.kernels.compiled import copy_into, inlined, is_alive, kernel, span
from rlrun.records import Array, Rollout
from rlrun.spaces.inputs import NO_ACTION, InputLayout, is_flag_set

_is_flag_set = inlined(is_flag_set)


@inlined
def _begins_episode(rollout: Rollout, t: int, lane: int) -> bool:
    """Is about the observation that follows this time step."""
    return bool(rollout.episode_end[t, lane] or rollout.episode_step[t, lane] == 0)


@inlined
def push_row(
    row: Array, previous: Array, obs: Array, layout: InputLayout, blank: int, is_new: bool, agent: int, last_action: int
) -> None:
    width, older = len(obs), (layout.stack - 1) * len(obs)
    if is_new:
        for column in range(older):
            row[column] = blank
    else:
        copy_into(span(row, 0, older), span(previous, width, older))
    copy_into(span(row, older, width), obs)
    for column in range(len(row) - older - width):
        row[older + width + column] = _is_flag_set(layout, column, agent, last_action)


@kernel
def push_inputs(inputs: Array, rollout: Rollout, layout: InputLayout, blank: int, t: int) -> None:
    """Writes the input rows that follow the time step `t`."""
    _, lanes, agents, _ = rollout.obs.shape
    for lane in range(lanes):
        is_new = _begins_episode(rollout, t, lane)
        for agent in range(agents):
            has_acted = not is_new and is_alive(rollout.alive, (t, lane, agent))
            last_action = rollout.action[t, lane, agent] if has_acted else NO_ACTION  # unused with branches
            row, obs = inputs[t + 1, lane, agent], rollout.obs[t + 1, lane, agent]
            push_row(row, inputs[t, lane, agent], obs, layout, blank, is_new, agent, last_action)


@kernel
def reset_carries(carries: Array, rollout: Rollout, t: int) -> None:
    """An agent passes no carry on to a new episode, or from a time step at which it did not act."""
    _, lanes, agents, size = carries.shape
    for lane in range(lanes):
        for agent in range(agents):
            if _begins_episode(rollout, t, lane) or not is_alive(rollout.alive, (t, lane, agent)):
                for unit in range(size):
                    carries[t + 1, lane, agent, unit] = 0
