"""Reads a local Minari data set through Minari, and gives its steps as the lines of an episode file."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from gymnasium import spaces

from rlrun.errors import UserError, install_hint
from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY


def minari_lines(name: str) -> Iterator[bytes]:
    """A state is the flat observation, with discrete parts one-hot, and an action's index is its id."""
    try:
        import minari

        dataset = minari.load_dataset(name, download=False)
        if not isinstance(actions := dataset.action_space, spaces.Discrete):
            raise UserError(f"minari:{name} has the actions {actions}, and rlrun reads Discrete ones")
        for episode in dataset.iterate_episodes():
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


def _steps(episode: Any, sees: spaces.Space[Any], does: Any) -> Iterator[dict[str, Any]]:
    states = np.concatenate(list(_columns(sees, episode.observations)), axis=1, dtype=np.float32)
    holders = (one for one in (episode.infos, episode.observations) if isinstance(one, dict) and MASK_KEY in one)
    masks = next((holder[MASK_KEY] for holder in holders), np.ones((len(states), does.n)))
    for t, state in enumerate(states):
        line = {"State": state.tolist(), "Actions": np.flatnonzero(masks[min(t, len(masks) - 1)]).tolist()}
        if t == len(episode.actions):
            yield line | {"Truncated": True}
            return
        selected, is_done = int(episode.actions[t] - does.start), bool(episode.terminations[t])
        # An environment may take an action that its mask advises against, as Taxi does.
        line["Actions"] = sorted({*line["Actions"], selected})
        yield line | {"SelectedAction": selected, "Reward": float(episode.rewards[t]), "Done": is_done}
        if is_done:
            return


def _columns(space: spaces.Space[Any], values: Any) -> Iterator[Array]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name, entry in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from () if name == MASK_KEY else _columns(entry, values[name])
    elif not isinstance(space, spaces.Text):
        yield np.array([spaces.flatten(space, value) for value in values])
