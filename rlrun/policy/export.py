"""A policy as a file that another program can run."""

from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

from rlrun.errors import UserError, blaming, install_hint
from rlrun.networks.network import Network
from rlrun.policy.csharp import csharp_source
from rlrun.policy.duties import callers_duties
from rlrun.system.files import make_folder, refuse_foreign_file, write_bytes

_MARK = b"Written by `rlrun export`"
# ONNX models that were exported before the mark existed are known by the names of their weights.
_OLDER_ONNX_NAMES = (b"members.0.input_shift", b"members.0.layers.0.weight", b"scorer.from_state.weight")


def export_network(network: Network, path: Path) -> list[str]:
    """Writes the file, and gives the signatures by which another program calls it, and what else that must do."""
    refuse_foreign_file(path, _MARK, *_OLDER_ONNX_NAMES)
    if path.suffix.lower() == ".cs":
        source, signature = csharp_source(network, path.stem)
        contents = source.encode()
    else:
        if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
            raise UserError(f"{path}: for ONNX, {install_hint('onnx')}")
        from rlrun.policy.onnx import onnx_model

        torso = network.config.users_torso
        with blaming(f"exporting {torso.type} as ONNX") if torso else nullcontext():
            contents, signature = onnx_model(network)
    make_folder(path.parent)
    write_bytes(path, contents)
    return signature + [f"{about}: {text}" for about, text in callers_duties(network.task).items()]
