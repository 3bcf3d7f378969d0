"""A policy as a file that another program can run."""

from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

from rlrun.errors import UserError, blaming, install_hint
from rlrun.networks.network import Network
from rlrun.policy.languages import source_of
from rlrun.spaces.task import TaskSpec
from rlrun.system.files import make_folder, refuse_foreign_file, write_bytes

_MARK = b"Written by `rlrun export`"
_ANY_TEAM = "it serves a team of any size; keep each agent's memory, frames and last action apart from the others'"
_MIXED = "it learned to mix its moves, and an opponent can exploit a bot that always makes the likeliest one"
_MIXED_IN_SOURCE = f"{_MIXED}, as choose does; call sample with a new random number for each move"
_MIXED_IN_ONNX = f"{_MIXED}, which has the highest q; export with --sample for a model that draws them"


def export_network(network: Network, path: Path, sample: bool = False) -> list[str]:
    """Writes the file. Gives the signatures to call it by, and then the caller's duties.

    `sample` is for ONNX, whose callers must feed every input. Source files can always sample.
    """
    refuse_foreign_file(path, _MARK)
    if not network.config.agent_index:
        network = network.for_one_agent()
    duties = _callers_duties(network.task)
    if not network.config.agent_index and network.history_keys:
        duties["agents"] = _ANY_TEAM
    suffix = path.suffix.lower()
    if network.temperature.item() and not (suffix == ".onnx" and sample):
        duties["mixed"] = _MIXED_IN_ONNX if suffix == ".onnx" else _MIXED_IN_SOURCE
    if suffix != ".onnx":
        source, signature = source_of(network, suffix, path.stem, duties)
        contents = source.encode()
    else:
        if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
            raise UserError(f"{path}: for ONNX, {install_hint('onnx')}")
        from rlrun.policy.onnx import onnx_model

        torso = network.config.users_torso
        with blaming(f"exporting {torso.type} as ONNX") if torso else nullcontext():
            contents, signature = onnx_model(network, duties, sample)
    make_folder(path.parent)
    write_bytes(path, contents)
    return signature + [f"{about}: {text}" for about, text in duties.items()]


def _callers_duties(task: TaskSpec) -> dict[str, str]:
    """Gives each duty's name and text. A text is one line of ASCII, so that it can stand in a comment."""
    duties = {}
    if task.needs_mask() and not task.id_bits:
        duties["mask"] = "it learned with an action mask, so choose only among the actions that the mask allows"
    if task.side and len(task.team) > 1:
        duties["agents"] = ", ".join(f"{index} is {quote(member.name)}" for index, member in enumerate(task.team))
    if task.wrappers:
        names = ", ".join(task.wrappers).encode("unicode_escape").decode()
        duties["wrappers"] = f"it learned through these, which the caller must apply, innermost first: {names}"
    return duties
