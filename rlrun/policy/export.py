"""A policy as a file that another program can run."""

from importlib.util import find_spec
from pathlib import Path

from rlrun.errors import UserError, install_hint
from rlrun.files import replacing, writing_to
from rlrun.networks.network import Network
from rlrun.policy.csharp import csharp_source


def export_network(network: Network, path: Path) -> list[str]:
    """Writes the file, and gives the signatures by which another program calls it."""
    if path.suffix.lower() == ".cs":
        source, signature = csharp_source(network, path.stem)
        contents = source.encode()
    else:
        if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
            raise UserError(f"{path}: for ONNX, {install_hint('onnx')}")
        from rlrun.policy.onnx import onnx_model

        contents, signature = onnx_model(network)
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(contents)
    return signature
