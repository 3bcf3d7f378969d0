"""Starts a network from the weights that `train.init_from` names."""

import msgspec
import torch

from rlrun.config.objects import is_given_again
from rlrun.config.schema import Config, NetworkConfig
from rlrun.errors import ConfigError, UserError
from rlrun.networks.id_head import bits_of, for_bits_of
from rlrun.networks.mixers import QMixer
from rlrun.networks.network import Network
from rlrun.policy.side_weights import of_side, sides_in
from rlrun.policy.weights import description_of, load_weights
from rlrun.records import StateDict
from rlrun.spaces.task import TaskSpec
from rlrun.store.run_folder import find_weights

_MIXER = "mixer."


def initial_weights(run_or_file: str, side: str = "") -> StateDict:
    """Of weights for several sides, it gives those of `side` if they have that one."""
    try:
        saved = load_weights(find_weights(run_or_file, last=False))
    except UserError as error:
        raise ConfigError("train.init_from", str(error)) from None
    return of_side(saved, side) if side in sides_in(saved) else saved


def inherited_task(config: Config, run_or_file: str) -> TaskSpec:
    """Gives the task of the weights. Where several sides learn, one of them at least must be among theirs."""
    learning = config.env.learning_sides
    saved = initial_weights(run_or_file, learning[0] if len(learning) == 1 else "")
    _, task = description_of(saved)
    if (task.sides or len(learning) > 1) and not set(learning) & set(sides_in(saved)):
        theirs, ours = (
            f"the sides {', '.join(names)}" if names else "no sides" for names in (sides_in(saved), learning)
        )
        raise ConfigError("train.init_from", f"those weights have {theirs}, and this run learns {ours}; see env.sides")
    if task.finds_id_bits:
        return msgspec.structs.replace(task, id_bits=tuple(bits_of(saved["weights"]["head.bit_masks"])))
    return task


def take_weights(network: Network, saved: StateDict) -> None:
    """Loads the saved weights, which must have the network's shape. A mixer of another kind keeps its new weights.

    A QMIX mixer for another team or state starts from what the saved one does on average.
    """
    trained, task = description_of(saved)  # A torso that it names is not imported.
    _require_same_shape(network.config, trained, task)
    arrays = for_bits_of(network.task, saved["weights"], task) if task.id_bits else saved["weights"]
    if _mixer_of(trained, task) != _mixer_of(network.config, network.task):
        if isinstance(network.mixer, QMixer) and (earlier := _saved_qmixer(network, saved)):
            network.mixer.start_like(earlier)
        arrays = {name: (own if name.startswith(_MIXER) else arrays[name]) for name, own in network.arrays().items()}
    network.load_arrays(arrays)


def _mixer_of(config: NetworkConfig, task: TaskSpec) -> tuple[str, int, int, int]:
    return config.mixer, config.mixer_width, task.agents, task.state_width or task.observation.inputs


def _saved_qmixer(network: Network, saved: StateDict) -> QMixer | None:
    """Gives the weights' QMIX mixer, if they have one of the network's width."""
    trained, task = description_of(saved)
    has_one = trained.mixer == "qmix" and task.agents > 1  # A side of one agent has none.
    if not has_one or trained.mixer_width != network.config.mixer_width:
        return None
    mixer = QMixer(task, network.layout, trained.mixer_width, 0, trained.standardize)
    mixer.load_state_dict({name: torch.tensor(saved["weights"][_MIXER + name]) for name in mixer.state_dict()})
    return mixer


def _require_same_shape(config: NetworkConfig, trained: NetworkConfig, task: TaskSpec) -> None:
    # `branching` and `categorical` may be saved as `auto`, so they are read from the task.
    settings = msgspec.structs.asdict(trained) | {"branching": task.action.branched}
    if not task.observation.has_codes:
        settings["categorical"] = False
    free = {"initial_q", "max_rows", "mixer", "mixer_width"}
    if task.id_bits or task.side:  # Sides may differ in these under one setting.
        free |= {"branching", "categorical"}
    for name, theirs in settings.items():
        if name not in free and not is_given_again(theirs, getattr(config, name)):
            setting = f"network.{name}={msgspec.json.encode(theirs).decode()}"
            raise ConfigError("train.init_from", f"those weights need {setting}")
