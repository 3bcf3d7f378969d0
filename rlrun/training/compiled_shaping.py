"""The built-in reward terms for one agent as steps of a program, the twins of those in `shaping.py`."""

from collections.abc import Sequence

from rlrun.config import schema
from rlrun.kernels.compiled import Step, step_kernel
from rlrun.records import Array, Rollout


def shaping_steps(terms: Sequence[schema.AnyTerm], rollout: Rollout, shaped: Array) -> list[Step] | None:
    """Gives the steps that write the shaped rewards of the rollout's time step 0, or None if a term needs Python."""
    raw, terminal = rollout.reward[0, :, 0], rollout.terminal[0, :, 0]
    reward = shaped[0, :, 0]
    steps = [Step(_scale, (reward, raw, 1.0))] if terms else []
    for term in terms:
        match term:
            case schema.Outcome():
                steps.append(Step(_add_outcome, (reward, raw, terminal, float(term.success), float(term.failure))))
            case schema.Terminal():
                steps.append(Step(_add_outcome, (reward, raw, terminal, float(term.reward), float(term.reward))))
            case schema.EveryStep():
                steps.append(Step(_add, (reward, float(term.reward))))
            case schema.Stall():
                rows = (rollout.obs[0, :, 0], rollout.obs[1, :, 0], rollout.final_obs[0, :, 0])
                steps.append(Step(_add_if_stalled, (reward, *rows, rollout.episode_end[0], float(term.reward))))
            case schema.Scale():
                steps.append(Step(_scale, (reward, reward, float(term.factor))))
            case schema.Clip():
                steps.append(Step(_clip, (reward, float(term.low), float(term.high))))
            case _:
                return None
    return steps


@step_kernel
def _scale(reward: Array, before: Array, factor: float) -> None:
    for lane in range(len(reward)):
        reward[lane] = before[lane] * factor


@step_kernel
def _add(reward: Array, added: float) -> None:
    for lane in range(len(reward)):
        reward[lane] += added


@step_kernel
def _add_outcome(reward: Array, raw: Array, terminal: Array, success: float, failure: float) -> None:
    """A compiled environment reports no success, so a positive last reward counts as one."""
    for lane in range(len(reward)):
        if terminal[lane]:
            reward[lane] += success if raw[lane] > 0 else failure


@step_kernel
def _add_if_stalled(
    reward: Array, obs: Array, next_obs: Array, final_obs: Array, has_ended: Array, added: float
) -> None:
    for lane in range(len(reward)):
        after = final_obs if has_ended[lane] else next_obs
        is_same = True
        for column in range(obs.shape[1]):
            is_same &= obs[lane, column] == after[lane, column]
        if is_same:
            reward[lane] += added


@step_kernel
def _clip(reward: Array, low: float, high: float) -> None:
    for lane in range(len(reward)):
        reward[lane] = low if reward[lane] < low else high if reward[lane] > high else reward[lane]
