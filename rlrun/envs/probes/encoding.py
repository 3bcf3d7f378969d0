"""Settles how observations and actions are encoded: category codes, images, branches and bins."""

import dataclasses

import msgspec
from msgspec.structs import replace

from rlrun.config.schema import Config, EnvConfig
from rlrun.envs.probes.codes import all_codes, likely_codes, may_hold_codes
from rlrun.envs.probes.images import require_same_images, with_image_settings
from rlrun.envs.probes.rooms import with_rooms
from rlrun.envs.reading.spaces import require_few_actions
from rlrun.envs.task import Task
from rlrun.errors import ConfigError
from rlrun.records import Array
from rlrun.spaces.actions import MAX_JOINT_ACTIONS
from rlrun.spaces.observations import Part
from rlrun.spaces.task import TaskSpec


def settle_encoding(config: Config, task: Task, trained: TaskSpec | None = None) -> tuple[Config, Task]:
    """Gives the task with its encoding, and the config with `true` or `false` for `auto` where that means the same.

    `trained` is the task of the weights that a run goes on from. Their encoding is kept.
    """
    task = dataclasses.replace(task, spec=replace(task.spec, wrappers=wrapper_names(config.env)))
    if config.network.action_ids:
        return config, task.encoded_as(trained) if trained else task
    if trained:
        require_same_images(config, task.spec.observation, trained.observation)
        task = task.encoded_as(trained)
    else:
        for settle in (_with_branches, _with_bins, with_rooms, _with_codes, _with_images):
            task = settle(config, task)
    task = _with_bounds(task) if config.network.users_torso else task
    branching = task.spec.action.branched if config.network.branching == "auto" else config.network.branching
    if (categorical := config.network.categorical) == "auto":
        parts = task.spec.observation.parts
        if not any(part.codes for part in parts):
            categorical = False
        elif all(part.codes for part in parts if may_hold_codes(task, part)):
            categorical = True
    return replace(config, network=replace(config.network, categorical=categorical, branching=branching)), task


def wrapper_names(env: EnvConfig) -> tuple[str, ...]:
    """Describes what lies between the environment and the policy, for the weights and the exports."""
    names = ["ale-py's Atari preprocessing"] if env.api == "atari" else []
    for one in env.wrappers:
        kind, kwargs = (one, {}) if isinstance(one, str) else (one.type, one.kwargs)
        names.append(f"{kind} {msgspec.json.encode(kwargs).decode()}" if kwargs else kind)
    return tuple(names)


def encoding_notices(config: Config, task: Task) -> list[str]:
    """Says what was chosen for the user. `config` is the one from before `settle_encoding`."""
    spec = task.spec
    undo = "; to read numbers, set `network.categorical: false`" * (config.network.categorical == "auto")
    coded = [part for part in spec.observation.parts if part.codes]
    notices = [f"{part.name} is read as {part.describe_codes()}{undo}" for part in coded]
    for part in spec.observation.parts:
        if part.shrinking and config.network.image_size == "auto" and config.env.api != "atari":
            notices.append(f"{part.name} is scaled down to {part.shape}; network.image_size sets another size")
    if spec.action.branched and not spec.action.bins and config.network.branching == "auto":
        notices.append(f"the actions have over {MAX_JOINT_ACTIONS:,} combinations, so each dimension gets a head")
    if task.is_compiled and (python_part := spec.observation.python_part):
        notices.append(f"{task.config.name} is stepped from Python, for {python_part}")
    return notices


def _with_bounds(task: Task) -> Task:
    """Keeps each Box's bounds with the weights, so that a user's torso can be built without the environment."""

    def shortened(values: Array) -> tuple[float, ...]:
        return tuple(values[: 1 if (values == values[:1]).all() else None].tolist())

    def of(part: Part) -> tuple[tuple[float, ...], ...]:
        if part.shrinking and part.path in task.bounds:
            low, high = task.bounds[part.path]
            return (float(low.min()),), (float(high.max()),)
        return tuple(map(shortened, task.bounds.get(part.path, ())))

    bounds = tuple(map(of, task.spec.observation.parts))
    return dataclasses.replace(task, spec=replace(task.spec, bounds=bounds))


def _with_branches(config: Config, task: Task) -> Task:
    """Applies `network.branching`. A task with too many combinations is branched already."""
    action = task.spec.action
    key = "network.branching"
    if config.network.branching is False and action.bins:
        raise ConfigError(key, "cannot be false: continuous actions have a head for each dimension")
    if config.network.branching is False and action.branched:
        raise ConfigError(
            key, f"there are {action.combinations:,} combinations, and one head takes {MAX_JOINT_ACTIONS:,}"
        )
    if config.network.branching is not True:
        return task
    if not all(member.action.shape for member in task.spec.members):
        raise ConfigError(key, "cannot apply: it needs MultiDiscrete or MultiBinary actions")
    spec = task.spec.with_members(lambda one: replace(one, action=replace(one.action, branched=True)))
    return dataclasses.replace(task, spec=spec)


def _with_bins(config: Config, task: Task) -> Task:
    """Applies `network.action_bins`."""
    if (bins := config.network.action_bins) == "auto":
        return task
    spec = task.spec.with_members(lambda one: replace(one, action=one.action.with_bins(bins)))
    require_few_actions(spec.action.count, "network.action_bins")
    return dataclasses.replace(task, spec=spec)


def _with_images(config: Config, task: Task) -> Task:
    if task.spec.observation.kind != "frames":
        return task
    observation = with_image_settings(config, task.spec.observation)
    return dataclasses.replace(task, spec=task.spec.with_members(lambda one: replace(one, observation=observation)))


def _with_codes(config: Config, task: Task) -> Task:
    network = config.network
    expects_images = network.torso != "auto" or network.channels != "auto" or config.train.conv_dtype != "float32"
    expects_images |= network.image_size not in ("auto", None) or network.grayscale is True
    if not network.categorical or (network.categorical == "auto" and expects_images):
        return task
    found = {part.path: part for part in (likely_codes if network.categorical == "auto" else all_codes)(task)}
    parts = tuple(found.get(part.path, part) for part in task.spec.observation.parts)
    if network.categorical == "auto" and network.standardize is True and not any(part.is_measure for part in parts):
        return task  # `standardize: true` says that the entries are measurements, and not codes.
    if not found:
        return task
    observation = replace(task.spec.observation, parts=parts)
    return dataclasses.replace(task, spec=task.spec.with_members(lambda one: replace(one, observation=observation)))
