"""Resolves a config together with the environment that it names."""

from dataclasses import replace

from msgspec import structs

from rlrun.config.defaults import NO_FACTS, Facts
from rlrun.config.resolve import resolve
from rlrun.config.schema import Config
from rlrun.config.settings import Settings
from rlrun.envs.probes.encoding import settle_encoding
from rlrun.envs.probes.goals import obstacle_to_hindsight
from rlrun.envs.probes.rewards import has_rare_rewards
from rlrun.envs.task import Task
from rlrun.spaces.goals import has_goals
from rlrun.spaces.task import TaskSpec


def resolve_with_task(
    source: Settings, task: Task, trained: TaskSpec | None = None, known: Facts = NO_FACTS
) -> tuple[Config, Task]:
    """Gives the config with every default settled, and the task as that config's network reads it.

    `trained` is the task of the weights that a run goes on from. `known` has what logged episodes have shown.
    """
    known = known._replace(has_axes=task.config.is_live and not task.id_lists)
    encoded, task = settle_encoding(resolve(source, known), task, trained)
    facts = known._replace(
        task=task.spec,
        suits_negamax=task.suits_negamax,
        hides_nothing=task.hides_nothing,
        categorical=encoded.network.categorical,
        vector_lanes=task.vector_lanes,
    )
    config = resolve(source, facts._replace(has_goals=task.computes_rewards and has_goals(task.spec.observation)))
    is_chosen = config.algorithm.hindsight and encoded.algorithm.hindsight == "auto"
    if is_chosen and (obstacle := obstacle_to_hindsight(task, config.seed)):
        task = replace(task, notices=(*task.notices, f"there is no hindsight replay: {obstacle}"))
        config = resolve(source, facts)
    if config.algorithm.novelty == "auto":
        config = resolve(source, facts._replace(has_rare_rewards=has_rare_rewards(config, task)))
    env = structs.replace(task.config, num_envs=config.env.num_envs, stepping=config.env.stepping)
    return config, replace(task, config=env)
