"""Joins a Ray cluster that the user started, for a sweep or for one run's workers. Only `join` imports Ray."""

import logging
import os
import re
import socket
from collections.abc import Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from rlrun.errors import ConfigError, RunError, UserError, install_hint
from rlrun.system.stopping import keeping_signal_handlers

NEVER_SENT = ("/runs", "**/checkpoints/step-*.safetensors", ".venv*", ".*_cache")
"""Gitignore patterns for what stays behind when the working directory goes to the nodes."""

EXPECTED_ADDRESS = "expected `auto` or the HOST:PORT that `ray start --head` printed"
_CONNECT_SECONDS = 10


def is_address(address: str) -> bool:
    """Given anything else, such as `local`, Ray would start a cluster."""
    return address == "auto" or bool(re.fullmatch(r"[^/\s]+:\d{1,5}", address))


def checked_address(address: str, key: str) -> str:
    """Gives the address that Ray would use. `key` names the setting or the flag, here and below."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if not is_address(address):
        raise ConfigError(key, f"{EXPECTED_ADDRESS}, got {address!r}")
    return address


def require_reachable(address: str, key: str) -> None:
    """Ray itself would try a wrong address for minutes."""
    address = checked_address(address, key)
    if not find_spec("ray"):
        raise ConfigError(key, install_hint("ray"))
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise _cannot_join(address, key, error) from error


def join(address: str, key: str, excludes: Sequence[str] = NEVER_SENT) -> None:
    """Makes this process a driver of the cluster, and sends the working directory to the nodes."""
    require_reachable(address, key)

    import ray
    from ray.exceptions import RuntimeEnvSetupError

    here = Path.cwd()
    # An environment's compiled modules and assets are often what git ignores.
    os.environ.setdefault("RAY_RUNTIME_ENV_IGNORE_GITIGNORE", "1")
    try:
        with keeping_signal_handlers():
            runtime_env = {"working_dir": str(here), "excludes": list(excludes)}
            ray.init(address, runtime_env=runtime_env, logging_level=logging.ERROR, log_to_driver=False)
    except RuntimeEnvSetupError as error:
        raise UserError(f"cannot send {here} to the cluster; list large files in .rayignore. {error}") from None
    except (OSError, RuntimeError) as error:
        raise _cannot_join(address, key, error) from error


def version_mismatch(expected: str) -> RunError | None:
    """Runs on a node, and compares its rlrun with the driver's."""
    found = version("rlrun")
    return None if found == expected else RunError(f"its node has rlrun {found}; install {expected} there")


def _cannot_join(address: str, key: str, error: Exception) -> ConfigError:
    return ConfigError(key, f"cannot join {address}: {str(error).rstrip('.')}. Start a cluster with `ray start --head`")
