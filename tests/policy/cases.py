"""A policy of each kind, with weights and scaling far from their starting values, and what it is asked."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from examples.ledger import game as ledger
from rlrun.policy.weights import load_weights, policy_of, save_weights, snapshot
from tests.actions.controls import controls, controls_team
from tests.agents import advance, agent_of, small_agent
from tests.networks.screens import Dot, screen
from tests.networks.test_codes import shows
from tests.networks.torsos import torso
from tests.offline.logs import offline_config
from tests.sets.crowds import crowd
from tests.support import CARTPOLE, game
from tests.teams.games import NEVER, script, team
from tests.turns.games import aec, spiel

RAINBOW = {"dueling": True, "layer_norm": True, "noisy": True, "head": {"type": "quantile", "quantiles": 3}}
BINS = {"dueling": True, "head": {"type": "categorical", "bins": 11}}
GRU = {"memory": "gru", "memory_size": 6}
UNEVEN = script("pettingzoo", dies=[NEVER] * 2, widths=[1, 3], counts=[4, 2])
MLPS = {
    "vector": (CARTPOLE, RAINBOW | {"standardize": True, "frame_stack": 2, "last_action": True}),
    "index": (game("AnySpace"), {"hidden": []}),
    "parts": (game("AnySpace", observation="dict", action="multi"), BINS | {"activation": "tanh"}),
    "codes": (game("AnySpace", observation="codes"), RAINBOW | {"standardize": True, "frame_stack": 2}),
    "guessed codes": (shows((1, 3, (4,), "float32"), 9), {"categorical": True, "frame_stack": 2}),
    "glitches": ({"factory": "tests.training.signs:Sign", "kwargs": {"glitches": 0.3}}, {"standardize": "auto"}),
    "branches": (game("AnySpace", action="multi"), RAINBOW | {"branching": True}),
    "team branches": (
        game("AnyTeam", observation="box", action="multi") | {"api": "gymnasium-team"},
        {"branching": True},
    ),
    "separate": (UNEVEN, {"share": False, "mixer": "qmix", "standardize": True}),
    "shared": ({"factory": "examples.dragon:Dragon", "api": "mappo"}, {"last_action": True, "activation": "silu"}),
    "memory": (CARTPOLE, RAINBOW | GRU),
    "bare memory": (game("AnySpace"), GRU | {"hidden": [], "last_action": False}),
    "separate memory": (UNEVEN, GRU | {"share": False}),
    "game": (spiel("tic_tac_toe"), {"standardize": "auto"}),
    "game with memory": (aec("Uneven"), GRU),
}
CONVOLUTIONAL = {
    "frames": (game("AnySpace", observation="mixed_frames"), {"frame_stack": 2, "standardize": True}),
    "codes and frames": (game("AnySpace", observation="codes_and_frames"), {}),
    "screen": (screen("colour"), {"image_size": [25, 30], "frame_stack": 2}),
    "grey screen": (screen("planes"), {"image_size": 27, "grayscale": True, "frame_stack": 1}),
    "screen of floats": (screen("floats"), {"frame_stack": 2}),
    "impala": (game("AnySpace", observation="frames"), {"torso": "impala"}),
    "team frames": (team("Eyes", "gymnasium-team"), {"last_action": True}),
}
PICKS = {"picks_from": "people", "standardize": "auto", "dueling": True, "layer_norm": True}
SPACES = {
    "box": (controls("grid"), RAINBOW),
    "number": (controls("number"), {}),
    "masked parts": (controls(mask="dict"), GRU),
    "buttons": (controls("buttons"), {}),
    "uneven team": (controls_team("short", "long"), {"share": False}),
    "two sets": (crowd(extra=True), {"standardize": "auto", "dueling": True}),
    "picked box": (crowd(form="box", picks=True), PICKS | BINS),
    "picked sequence": (crowd(picks=True), PICKS | {"hidden": [8, 9]}),
}
OWN = {"torso": torso("Anything", dropout=0.5)}
USERS = {
    "own frames": (game("AnySpace", observation="mixed_frames"), OWN | {"frame_stack": 2, "standardize": True}),
    "own image": (game("AnySpace", observation="frames"), OWN),
    "own index": (game("AnySpace"), OWN | {"last_action": True}),
    "own memory": ({"id": "FrozenLake-v1"}, GRU | {"torso": torso("Embedded")}),
}
LOGGED = {
    "scorer": {},
    "scorer with memory": {"network": GRU | BINS},
    "categorical scorer": {"network": BINS | {"dueling": False}},
    "stacking scorer": {"network": {"dueling": True, "frame_stack": 2}},
    "padding scorer": {
        "data__pad_states": True,
        "network": {"hidden": [8, 9], "layer_norm": True, "head": RAINBOW["head"], "activation": "tanh"},
        "network__dueling": True,
    },
}


class Question(NamedTuple):
    stack: list[Any]  # the environment's own observations, oldest first
    agent: int
    last_action: int
    mask: Any
    values: np.ndarray
    choice: Any
    memory: tuple[np.ndarray, np.ndarray] | None  # before the step and after it


def saved(network):
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
    for member in network.q_networks:
        member.head.value_unit *= 2.5
    save_weights(Path("weights.safetensors"), snapshot(network))
    return policy_of(network)


def mix(temperature, path="weights.safetensors"):
    """Makes saved weights those of a mixed policy."""
    weights = load_weights(Path(path))
    weights["weights"]["temperature"] = np.float32([temperature])
    save_weights(Path(path), weights)


def fitted_agent(env, settings):
    loss = "mse" if settings.get("head") == BINS["head"] else "huber"
    agent = advance(small_agent(env, network=settings, algorithm__loss=loss, backend="torch"), 60)
    agent.scaling.fit_before_first_update()
    return agent


def policy_for(env, settings):
    """Writes weights.safetensors."""
    return saved(fitted_agent(env, settings).learner.network)


def _memory(carry, network):
    return np.zeros(network.config.carry_width, np.float32) if carry is None else carry[0].numpy()


def observing(name):
    """Writes weights.safetensors. Each question comes after enough steps to fill the stack."""
    env, settings = (MLPS | CONVOLUTIONAL | USERS)[name]
    agent = fitted_agent(env, settings)
    policy, members, random = saved(agent.learner.network), agent.source.task.spec.members, np.random.default_rng(0)
    seen, questions, network = agent.source.replay.stored_steps(), [], policy.network
    for number in range(20):
        index, last_action = number % len(members), -1
        column = index % network.task.agents
        member, rows = members[index], random.choice(seen.obs[seen.slots[seen.alive[:, column]], column], 2)
        stack = [member.observation.decode(row) for row in rows]
        if "screen" in name:  # The replay holds smaller images than a policy takes.
            stack = [Dot(**env["kwargs"]).reset(seed=2 * number + place)[0] for place in range(2)]
        policy.reset()
        if (number > 3 and not member.action.branched) or policy.network.layout.stack > 1:
            last_action = int(random.integers(member.action.count))
            policy.act(stack[0], np.arange(member.action.count) == last_action, agent=index)
        mask = np.arange(member.action.count) != number % 3
        before = policy._histories[index].carry
        values, choice = policy.q_values(stack[1], agent=index), policy.act(stack[1], mask, agent=index)
        memory = (
            (_memory(before, network), _memory(policy._histories[index].carry, network)) if "memory" in name else None
        )
        questions.append(Question(stack[-network.layout.stack :], index, last_action, mask, values, choice, memory))
    return policy.network, questions


def scoring(name):
    """Writes weights.safetensors. Gives states or stacks of them and lists, with the policy's values and choice."""
    ledger.export("Data", 10, 0)
    policy, questions = saved(agent_of(offline_config(**LOGGED.get(name, {"network": OWN}))).learner.network), []
    seen = [np.zeros(policy.network.task.observation.width, np.float32)]

    def choose(state, ids):
        state, ids = state[: 12 if name == "padding scorer" else None], [*ids, 2**64 - 1]
        seen.append(np.float32(state))
        given = np.stack(seen[-2:]) if policy.network.layout.stack > 1 else seen[-1]
        questions.append((given, ids, policy.q_values(state, actions=ids), policy.act(state, actions=ids)))
        return ids[0]

    ledger.play(choose, 10, 5)
    return questions
