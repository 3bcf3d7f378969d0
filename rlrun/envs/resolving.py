"""Resolves a config together with the environment that it names."""

from dataclasses import replace

from msgspec import structs

from rlrun.config.conflicts import refuse, task_conflicts
from rlrun.config.facts import NO_FACTS, Facts
from rlrun.config.resolve import ConfigWithoutTask, resolve
from rlrun.config.schema import DEFAULT_STEPS, Config
from rlrun.config.settings import Settings
from rlrun.envs.probes.encoding import settle_encoding
from rlrun.envs.probes.goals import obstacle_to_hindsight
from rlrun.envs.probes.rewards import has_rare_rewards
from rlrun.envs.probes.sides import team_play
from rlrun.envs.sets import with_sets
from rlrun.envs.task import Task
from rlrun.spaces.goals import has_goals
from rlrun.spaces.task import TaskSpec


def resolve_with_task(
    source: Settings, task: Task, trained: TaskSpec | None = None, known: Facts = NO_FACTS
) -> tuple[Config, Task]:
    """Gives the config with every default settled, and the task as that config's network reads it.

    `trained` is the task of the weights that a run goes on from. `known` has what logged episodes have shown.
    """
    if task.spec.sides:
        return _resolve_with_sides(source, task, trained)
    known = known._replace(has_axes=task.config.is_live and not task.id_lists)
    written = resolve(source, known)
    encoded, task = settle_encoding(written, task, trained)
    facts = known._replace(
        task=task.spec,
        suits_negamax=task.suits_negamax,
        hides_nothing=task.hides_nothing,
        categorical=encoded.network.categorical,
        vector_lanes=task.vector_lanes,
    )
    if task.config.is_team and _leaves_team_open(written):
        facts = facts._replace(team=team_play(task, encoded.train.steps or DEFAULT_STEPS))
    config = resolve(source, facts._replace(has_goals=task.computes_rewards and has_goals(task.spec.observation)))
    is_chosen = config.algorithm.hindsight and encoded.algorithm.hindsight == "auto"
    if is_chosen and (obstacle := obstacle_to_hindsight(task, config.seed)):
        task = replace(task, notices=(*task.notices, f"there is no hindsight replay: {obstacle}"))
        config = resolve(source, facts)
    if config.algorithm.novelty == "auto":
        config = resolve(source, facts._replace(has_rare_rewards=has_rare_rewards(config, task)))
    env = structs.replace(task.config, num_envs=config.env.num_envs, stepping=config.env.stepping)
    return config, replace(_for_mixer(task, config), config=env)


def _leaves_team_open(config: Config) -> bool:
    return isinstance(config, ConfigWithoutTask) and bool({"network.mixer", "algorithm.gamma"} & set(config.open_keys))


def _for_mixer(task: Task, config: Config) -> Task:
    return task if config.network.mixer == "qmix" else task.without_state()


def largest_side(sides: tuple[TaskSpec, ...]) -> TaskSpec:
    """Gives the side whose task decides the defaults and the device: one with images, else the one with most agents."""
    return max(sides, key=lambda side: (side.observation.kind == "frames", side.agents, side.observation.width))


def _resolve_with_sides(source: Settings, task: Task, trained: TaskSpec | None) -> tuple[Config, Task]:
    """Each side is encoded by itself, and all learn under the same settings."""
    written = resolve(source)
    theirs = {side.side: side for side in (trained.sides or [trained] if trained else ())}
    own = {side.side: with_sets(task.of_side(side.side), written.network) for side in task.spec.sides}
    largest = largest_side(task.spec.sides).side
    config, leader = resolve_with_task(source, own[largest], theirs.get(largest))
    sides = []
    for side in own:
        encoded, encoded_task = (
            (config, leader) if side == largest else settle_encoding(written, own[side], theirs.get(side))
        )
        for name in ("categorical", "branching"):  # Where the sides differ in these, `auto` stays.
            if getattr(encoded.network, name) != getattr(config.network, name):
                network = structs.replace(config.network, **{name: getattr(written.network, name)})
                config = structs.replace(config, network=network)
        with source.locating_errors():
            refuse(task_conflicts(config, encoded_task.spec, None))
        sides.append(_for_mixer(encoded_task, config).spec)
    return config, replace(_for_mixer(task, config), config=leader.config, spec=TaskSpec.of_sides(sides))
