"""One `collect` command: play saved weights, and write the episodes as a game would log them."""

from contextlib import ExitStack
from functools import reduce
from pathlib import Path

import numpy as np

from rlrun.config.schema import Config
from rlrun.data.write import Line, write_episode
from rlrun.envs.task import Task
from rlrun.errors import UserError
from rlrun.evaluation.build import evaluator_of_weights
from rlrun.evaluation.evaluator import Episode, Evaluator
from rlrun.records import Array, CollectResult, Listener
from rlrun.spaces.id_lists import MAX_ACTIONS
from rlrun.system.files import writing_to


def run_collection(
    config: Config, weights: Path, episodes: int, seed: int, out: Path, listener: Listener
) -> CollectResult:
    with ExitStack() as closers:
        evaluator = evaluator_of_weights(config, weights, seed, "collect", closers, listener)
        spec = evaluator.task.spec
        if spec.team or spec.observation.kind == "frames":
            found = "is turn-based" if spec.takes_turns else "is a team's" if spec.team else "shows images"
            raise UserError(
                f"collect writes one agent's vectors or discrete states, and {evaluator.task.config.name} {found}"
            )
        if spec.observation.sets or any(spec.action.is_binned) != all(spec.action.is_binned):
            found = "sets" if spec.observation.sets else "actions with both continuous and discrete parts"
            raise UserError(
                f"a logged step holds a flat state with a list of ids or with Axes, and this run has {found}"
            )
        if spec.action.branched and not spec.action.bins and spec.action.combinations > MAX_ACTIONS:
            problem = f"a logged step lists at most {MAX_ACTIONS:,} legal actions"
            raise UserError(f"{problem}, and this run's network.branching has {spec.action.combinations:,}")
        evaluator.open()
        with writing_to(out):
            out.mkdir(parents=True, exist_ok=True)
        played = [_play_into(out / f"episode_{number:05d}.jsonl", evaluator, number) for number in range(episodes)]
    steps = sum(len(one.actions) for one in played)
    mean_return = float(np.mean([one.total_reward for one in played]))
    return CollectResult(str(weights.parent), str(out), episodes, steps, mean_return)


def _play_into(path: Path, evaluator: Evaluator, number: int) -> Episode:
    rollout, task = evaluator.envs.rollout, evaluator.task
    lines: list[Line] = []

    def log_step() -> None:
        state, ids = _state_and_ids(rollout.obs, rollout.legal, task)
        selected = _selected(rollout.action[0, 0], ids, task)
        lines.append(Line(state, ids, selected, rollout.reward.item(), rollout.terminal.item()))

    played = evaluator.play(number, on_step=log_step)
    last = (rollout.obs, rollout.legal) if played.capped else (rollout.final_obs, rollout.final_legal)
    write_episode(path, lines, None if lines[-1].done else _state_and_ids(*last, task))
    return played


def _selected(action: Array, ids: list[int], task: Task) -> int | list[float]:
    """Gives the action's id, or its continuous dimensions in the environment's own units."""
    spec = task.spec.action
    if spec.bins:
        values = spec.choice_values()[[branch.start for branch in spec.branches] + action]
        return [value for part, own in spec.spans() for value in values[own].astype(part.dtype).tolist()]
    return int(ids[action[0]] if task.id_lists else np.ravel_multi_index(tuple(action), spec.branch_sizes))


def _state_and_ids(obs: Array, legal: Array | None, task: Task) -> tuple[Array, list[int]]:
    row = obs[0, 0, 0]
    spec = task.spec
    state = np.arange(spec.observation.inputs) == row if spec.observation.kind == "index" else row.copy()
    if spec.action.bins:
        return state, []
    if legal is None:
        return state, list(range(spec.action.combinations))
    if task.id_lists:
        return state, task.id_lists.ids(legal[0, 0, 0]).tolist()
    by_combination = reduce(np.logical_and.outer, (legal[0, 0, 0, branch] for branch in spec.action.branches))
    return state, np.flatnonzero(by_combination).tolist()
