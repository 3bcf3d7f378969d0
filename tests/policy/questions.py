"""Random episodes for a policy, as an exported file is called with them, and what the loaded policy answers."""

from typing import Any, NamedTuple

import numpy as np

from rlrun.policy.skill import branch_numbers, index_at
from rlrun.spaces.nesting import nest

EPISODE_STEPS = 5
BEYOND_FLOAT32 = 1e39


class Question(NamedTuple):
    is_first: bool  # of an episode, so the memory starts anew
    arguments: list[Any]  # those before the memory, with ids as strings
    mask: list[int] | None
    scores: list[float] | None  # None if the call must fail
    action: Any  # None if the call must fail
    is_close: bool = False  # Two choices have nearly the same value, so rounding may decide.
    draw: list[float] | None = None  # a skill and a random number, for `probabilities` and `sample` in their place


class Calls(NamedTuple):
    """How a policy is called, as docs/export.md says it, and the questions for it."""

    forms: list[str | int]  # of the arguments after the observation: ids, int, or a set's row width
    has_memory: bool
    takes_index: bool
    questions: list[Question]


def calls_of(policy, states):
    """Each fifth episode also has calls that must fail, and that must leave the memory as it was.

    A third of the episodes draw their actions. The others ask for the likeliest, so the temperature is 0 for them.
    """
    network, random = policy.network, np.random.default_rng(0)
    task = network.task
    forms = ["ids"] if task.id_bits else [part.row_width for part in task.observation.sets]
    forms += ["int"] * (_has_agent(task) + bool(network.layout.last_action_width))
    takes_index = task.observation.kind == "index" and network.layout.stack == 1
    questions = []
    temperature = network.temperature.item()
    for number in range(states // EPISODE_STEPS):
        draws = number // len(task.members) % 3 == 1
        network.temperature.fill_(temperature * draws)
        episode = list(_episode(policy, random, number % len(task.members), takes_index, draws))
        if number % 10 in (0, 3):
            episode[2:2] = _spoiled(episode[2], forms)
        questions += episode
    network.temperature.fill_(temperature)
    return Calls(forms, bool(network.config.carry_width), takes_index, questions)


def _has_agent(task):
    return len(task.members) > 1 and not task.id_bits


def _episode(policy, random, agent, takes_index, draws):
    task, layout = policy.network.task, policy.network.layout
    member, last_action, frames = task.members[agent], -1, []
    parts = member.observation.parts
    policy.reset()
    for step in range(EPISODE_STEPS):
        policy.skill = float(random.choice([0, 1, *random.random(3)])) if draws else 1
        # ONNX takes it as a float32, and Godot's JSON may lower its last bit. Neither may change the branches' seed.
        number = float(random.random(dtype=np.float32)) + 2**-40 if draws else None
        draw = [policy.skill, number] if draws else None
        leaves = [_random_leaf(part, random) for part in parts]
        obs = nest([(part.path, leaf) for part, leaf in zip(parts, leaves, strict=True)])
        frame = np.concatenate([[], *map(_flat, parts, leaves)])
        frame = np.pad(frame, (0, task.observation.inputs - member.observation.inputs))
        frames = [*(frames or [0 * frame] * layout.stack), frame][-layout.stack :]
        arguments = [int(leaves[0]) if takes_index and step % 2 else np.concatenate(frames).tolist()]
        if task.id_bits:
            ids = random.integers(2**64, size=random.integers(1, 6), dtype=np.uint64).tolist()
            scores, probabilities = policy.q_values(obs, actions=ids), policy.probabilities(obs, actions=ids)
            action = policy.act(obs, actions=ids, random=number)
            is_close = _is_close([scores]) or (draws and _is_on_an_edge([probabilities], number))
            arguments.append(list(map(str, ids)))
            yield Question(
                not step, arguments, None, (probabilities if draws else scores).tolist(), str(action), is_close, draw
            )
            continue
        arguments += [leaf.ravel().tolist() for part, leaf in zip(parts, leaves, strict=True) if part.rows]
        arguments += [agent] * _has_agent(task) + [last_action] * bool(layout.last_action_width)
        scores = policy.q_values(obs, agent=agent)
        branches = [slice(None)] if task.observation.picked else member.action.branches
        legal = np.isfinite(scores)
        masks = []
        for branch, is_binned in zip(branches, member.action.is_binned, strict=True):
            if step and not is_binned:
                kept = random.choice(np.flatnonzero(legal[branch]))
                legal[branch] &= random.random(len(legal[branch])) < 0.6
                legal[branch][kept] = True
            masks += [] if is_binned else legal[branch].astype(int).tolist()
        mask = _as_loaded_policies_take(legal, member.action)
        probabilities = policy.probabilities(obs, mask, agent=agent)
        action = policy.act(obs, mask, agent=agent, random=number)
        last_action = -1 if member.action.branched else index_at(probabilities, number or 0)
        is_close = _is_close([scores[branch][legal[branch]] for branch in branches])
        is_close = is_close or (draws and _is_on_an_edge([probabilities[branch] for branch in branches], number))
        answers = ((probabilities if draws else scores).tolist(), _as_exported(action, task, agent), is_close, draw)
        yield Question(not step, arguments, masks if step else None, *answers)


def _as_loaded_policies_take(legal, action):
    return tuple(legal[branch] for branch in action.branches) if action.branched and not action.parts else legal


def _random_leaf(part, random):
    if part.sizes:
        return (random.integers(part.sizes) + part.starts).reshape(part.shape)
    if part.is_frame and part.stored_as == np.uint8:
        return random.integers(round(1 / part.scale) + 1, size=part.given_shape).astype(part.dtype)
    if part.is_frame:
        return np.float32(random.integers(256, size=part.given_shape) / 256)
    shape = (random.integers(int(part.rows.is_picked), 5), *part.shape[1:]) if part.rows else part.shape
    # A few values lie so far out that standardizing limits them.
    values = random.normal(size=shape) * np.where(random.random(shape) < 0.01, 300, 1)
    if part.codes:  # Some lie beyond the first or the last code, and some between two.
        codes = random.integers(-1, np.add(part.codes, 1)) + part.first_codes + (random.random(part.width) < 0.1) / 2
        values = np.where(part.codes, codes, values.ravel()).reshape(shape)
    if part.rows and part.rows.form == "box":  # Some rows are absent, but one is left to pick.
        values[:-1][random.random(len(values[:-1])) < 0.3] = 0
    return np.float32(values)


def _flat(part, leaf):
    if part.sizes:
        choices = zip(leaf.ravel() - part.starts, part.sizes, strict=True)
        return np.concatenate([np.eye(size)[choice] for choice, size in choices])
    return [] if part.rows else leaf.ravel()


def _as_exported(action, task, agent):
    space = task.members[agent].action
    if not all(member.action.parts for member in task.members):
        return np.ravel(action).tolist() if space.branched else space.index_of(action) if space.shape else int(action)
    leaves = [np.ravel(leaf).tolist() if np.ndim(leaf) else leaf.item() for leaf in _leaves(action)]
    if len({member.action.sizes for member in task.members}) > 1:
        return np.pad(numbers := np.hstack(leaves), (0, len(task.action.sizes) - len(numbers))).tolist()
    return leaves if len(leaves) > 1 else leaves[0]


def _leaves(action):
    if isinstance(action, dict | tuple):
        return [leaf for one in (action.values() if isinstance(action, dict) else action) for leaf in _leaves(one)]
    return [action]


def _is_close(branches):
    tops = [np.sort(values)[-2:] for values in branches if len(values) > 1]
    return any(best - second < 1e-5 * (1 + abs(best)) for second, best in tops)


def _is_on_an_edge(branches, random):
    pairs = zip(branches, branch_numbers(random), strict=False)
    return any(np.abs(probabilities.cumsum() - number).min() < 1e-5 for probabilities, number in pairs)


def _spoiled(good, forms):
    """Yields variants of a good question, each with one thing wrong."""
    for place, (form, value) in enumerate(zip(["observation", *forms], good.arguments, strict=True)):
        if form == "ids":
            continue
        wrong = [10_000, -10_000] if isinstance(value, int) else [[*value[:-1], BEYOND_FLOAT32]] if value else []
        for one in wrong:
            arguments = [*good.arguments[:place], one, *good.arguments[place + 1 :]]
            yield good._replace(arguments=arguments, scores=None, action=None)
    if good.mask:
        yield good._replace(mask=[0] * len(good.mask), scores=None if good.draw else good.scores, action=None)
    if good.draw:
        yield good._replace(draw=[1.5, good.draw[1]], scores=None, action=None)
        yield good._replace(draw=[good.draw[0], -0.5], action=None)
