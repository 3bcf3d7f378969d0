"""Reads a local Minari data set through Minari, and gives its steps as the lines of an episode file."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from gymnasium import spaces

from rlrun.data.lines import EpisodeFault
from rlrun.errors import UserError, install_hint
from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY


def minari_lines(name: str) -> Iterator[bytes | EpisodeFault]:
    """Yields each step as a line. The state is the flat, one-hot observation, and an action's index is its id."""
    try:
        import minari

        dataset = minari.load_dataset(name, download=False)
        if not isinstance(actions := dataset.action_space, spaces.Discrete):
            raise UserError(f"minari:{name} has the actions {actions}, and rlrun reads Discrete ones")
        for episode in dataset.iterate_episodes():
            if problem := next(_problems(episode, dataset.observation_space, actions), None):
                yield EpisodeFault(episode.id, problem)
            else:
                yield from map(msgspec.json.encode, _steps(episode, dataset.observation_space, actions))
    except ImportError as error:
        raise UserError(f"minari:{name} needs Minari ({error}); {install_hint('minari')}") from None
    except FileNotFoundError:
        remedy = (
            f"`minari list local` names those under $MINARI_DATASETS_PATH, and `minari download {name}` fetches one"
        )
        raise UserError(f"there is no local Minari data set {name}; {remedy}") from None
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"Minari cannot read {name}: {error}") from None


def _problems(episode: Any, sees: spaces.Space[Any], does: Any) -> Iterator[str]:
    """Yields what is wrong with an episode. Minari itself does not check the lengths of its arrays."""
    steps = len(episode.actions)
    masks = _masks(episode)
    for name in ("actions", "rewards", "terminations", "truncations"):
        if (size := np.size(getattr(episode, name))) != steps:
            yield f"{name} has {size} values for {steps} steps; store one for each step"
    for name, _, values in _parts(sees, episode.observations):
        if len(values) != steps + 1:
            yield f"{name} has {len(values)} entries for {steps} steps; store the reset's and then one after each step"
    if masks is not None and np.shape(masks) != (shape := (steps + 1, int(does.n))):
        remedy = "store the reset's mask and then one after each step"
        yield f"{MASK_KEY} has the shape {np.shape(masks)}, and must have {shape}; {remedy}"
    for step in np.flatnonzero(np.ravel(episode.terminations)[:-1] + np.ravel(episode.truncations)[:-1]):
        yield f"it ends at step {step + 1} of {steps}; store each episode by itself"
    for action in np.setdiff1d(episode.actions, does.start + np.arange(does.n)):
        yield f"the action {action} is not in {does}"


def _steps(episode: Any, sees: spaces.Space[Any], does: Any) -> Iterator[dict[str, Any]]:
    parts = _parts(sees, episode.observations)
    columns = [np.array([spaces.flatten(space, value) for value in values]) for _, space, values in parts]
    states = np.concatenate(columns, axis=1, dtype=np.float32)
    masks = _masks(episode)
    for t, state in enumerate(states):
        legal = np.arange(does.n) if masks is None else np.flatnonzero(masks[t])
        line = {"State": state.tolist(), "Actions": legal.tolist()}
        if t == len(episode.actions):
            yield line | {"Truncated": True}
            return
        selected = int(episode.actions.item(t) - does.start)
        is_done = bool(episode.terminations.item(t))
        # An environment may take an action that its mask advises against, as Taxi does.
        line["Actions"] = sorted({*line["Actions"], selected})
        yield line | {"SelectedAction": selected, "Reward": float(episode.rewards.item(t)), "Done": is_done}
        if is_done:
            return


def _masks(episode: Any) -> Array | None:
    holders = (one for one in (episode.infos, episode.observations) if isinstance(one, dict) and MASK_KEY in one)
    return next((holder[MASK_KEY] for holder in holders), None)


def _parts(space: spaces.Space[Any], values: Any, name: str = "observations") -> Iterator[tuple[str, Any, Any]]:
    """Yields the name, the space and the values of each part of the observations that goes into the state."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, entry in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from () if key == MASK_KEY else _parts(entry, values[key], f"{name}[{key!r}]")
    elif not isinstance(space, spaces.Text):
        yield name, space, values
