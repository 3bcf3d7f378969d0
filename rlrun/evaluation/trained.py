"""Trained weights as an opponent: reading them, and letting them play a side from within the environment."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

from rlrun.config.opponents import SIDE_FORMS
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.envs.lineup import SidePlayer
from rlrun.envs.sets import with_sets
from rlrun.envs.task import Task, require_same_spaces
from rlrun.envs.team_size import for_team
from rlrun.errors import ConfigError, UserError
from rlrun.networks.network import Network
from rlrun.policy.side_weights import of_side, sides_in
from rlrun.policy.weights import Trust, description_of, load_weights, network_from, policy_of
from rlrun.records import Array, StateDict
from rlrun.spaces.task import Member
from rlrun.store.run_folder import RunFolder, find_weights


def read_opponent(run_or_file: str, key: str) -> tuple[StateDict, Trust]:
    """Gives the best weights. As for `eval`, only the config.yaml beside them may name a torso to import."""
    try:
        path = find_weights(run_or_file, last=False)
        saved = load_weights(path)
        folder = RunFolder(path.parent)
        has_torso = bool(description_of(saved)[0].users_torso and folder.config.is_file())
        return saved, has_torso and resolve(Settings(folder.config)).network
    except UserError as error:
        raise ConfigError(key, str(error)) from None


class TrainedSide(SidePlayer):
    """Plays as `rlrun.load` would."""

    def __init__(self, network: Network, skill: float) -> None:
        self._policy = policy_of(network, skill)

    def begin(self, seed: int) -> None:
        self._policy.reset()
        self._dice = Random(seed)

    def forget(self, member: Member) -> None:
        self._policy.reset(member.name)

    def choose(self, member: Member, obs: Any, mask: Any, legal: Array) -> Any:
        return self._policy.act(obs, mask, agent=member.name, random=self._dice.random())


class SideWeights:
    """Makes each lane's `TrainedSide`. The weights are read once, and travel to the workers with the task."""

    def __init__(self, saved: StateDict, trust: Trust, skill: float = 1.0) -> None:
        self._saved = saved
        self._trust = trust
        self.skill = skill

    def __call__(self) -> TrainedSide:
        return TrainedSide(self.network, self.skill)

    @cached_property
    def network(self) -> Network:
        return network_from(self._saved, self._trust)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "network"}


def weights_for_side(saved: StateDict, task: Task, side: str) -> StateDict | None:
    """Finds the network that can play this side. It may be that of a team without sides.

    A network that is told who acts must know all of the side's agents. Any other goes by the side's name, or by an
    agent that it knows, and a team without sides plays any side in its spaces.
    """
    wanted = _names_on(task, side)
    each = [of_side(saved, name) for name in sides_in(saved)] or [saved]
    if description_of(saved)[0].agent_index:
        return next((own for own in each if wanted <= _names_in(own)), None)
    if side in sides_in(saved):
        return of_side(saved, side)
    if known := next((own for own in each if wanted & _names_in(own)), None):
        return known
    return saved if not sides_in(saved) and _fits(saved, task, side) else None


def load_side(run_or_file: str, key: str, task: Task, side: str) -> SideWeights:
    """Is the `LoadSide` that environments are opened with."""
    if not Path(run_or_file).exists():
        raise ConfigError(key, f"got {run_or_file!r}; expected {SIDE_FORMS}")
    saved, trust = read_opponent(run_or_file, key)
    if (own := weights_for_side(saved, task, side)) is None:
        known = ", ".join(member.name for member in description_of(saved)[1].team) or "no team"
        problem = f"{run_or_file} has not learned the agents of the side {side}; it plays {known}"
        has_grown = side in sides_in(saved) or _names_on(task, side) & _names_in(saved)
        remedy = "; for a side of any size, train with `network.agent_index: false`" if has_grown else ""
        raise ConfigError(key, problem + remedy)
    _require_same_spaces(own, task, side, key)
    weights = SideWeights(own, trust)
    try:
        weights()
    except UserError as error:
        raise ConfigError(key, str(error)) from None
    return weights


def _names_on(task: Task, side: str) -> set[str]:
    assert task.lineup
    return {task.everyone[place].name for place in task.lineup.places[side]}


def _names_in(saved: StateDict) -> set[str]:
    return {member.name for member in description_of(saved)[1].team}


def _fits(saved: StateDict, task: Task, side: str) -> bool:
    try:
        _require_same_spaces(saved, task, side, "")
    except ConfigError:
        return False
    return True


def _require_same_spaces(saved: StateDict, task: Task, side: str, key: str) -> None:
    assert task.lineup
    config, trained = description_of(saved)
    names = [member.name for member in task.everyone]
    known = [names.index(member.name) for member in trained.team if member.name in names]
    spec = task.lineup.spec_of(known if config.agent_index else task.lineup.places[side])
    played = with_sets(replace(task, spec=spec), config).encoded_as(trained)
    require_same_spaces(played, for_team(config, trained, played.spec, key), key)
