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


def export_network(network: Network, path: Path) -> list[str]:
    """Writes the file. Gives the signatures to call it by, and then the caller's duties."""
    refuse_foreign_file(path, _MARK)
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
