"""What an agent keeps from one step to the next: its frames, its last action and its carry."""

from rlrun.kernels.compiled import copy_into, inlined, is_alive, kernel, step_kernel
from rlrun.records import Array, Rollout
from rlrun.spaces.inputs import NO_ACTION, InputLayout, is_flag_set, row_pusher

compiled_push_row = inlined(row_pusher(copy_into, inlined(is_flag_set)))


@inlined
def _begins_episode(rollout: Rollout, t: int, lane: int) -> bool:
    """Whether the observation after this time step is an episode's first."""
    return bool(rollout.episode_end[t, lane] or rollout.episode_step[t, lane] == 0)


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
            compiled_push_row(row, inputs[t, lane, agent], obs, layout, blank, is_new, agent, last_action)


@kernel
def reset_carries(carries: Array, rollout: Rollout, t: int) -> None:
    """Clears an agent's carry at a new episode, and after a time step at which it did not act."""
    _, lanes, agents, size = carries.shape
    for lane in range(lanes):
        for agent in range(agents):
            if _begins_episode(rollout, t, lane) or not is_alive(rollout.alive, (t, lane, agent)):
                for unit in range(size):
                    carries[t + 1, lane, agent, unit] = 0


@step_kernel
def copy_bytes(target: Array, source: Array) -> None:
    copy_into(target, source)
