"""`load` and `export`, which turn saved weights into a policy."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlrun.api.listeners import pass_on_warnings
from rlrun.config.objects import reference_to
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.errors import UserError
from rlrun.policy.skill import checked_skill
from rlrun.records import (
    ExportResult,
    Listener,
    Notice,
)
from rlrun.store.migrations import migrate_wrappers
from rlrun.store.run_folder import PathLike, RunFolder, find_weights

if TYPE_CHECKING:
    from rlrun.policy.policy import Policy

_SUFFIXES = (".onnx", ".cs", ".h", ".mjs", ".py", ".gd")


def load(
    run: PathLike | None = None,
    last: bool = False,
    *,
    seed: int | None = None,
    skill: float = 1.0,
    trust_code: bool = False,
    torso: Callable[..., Any] | str | None = None,
) -> "Policy":
    """The policy of a run or a weights file, on the CPU. Only `trust_code` lets it import a torso that they name.

    `torso` takes the place of that one, for a class that has moved or that no import can find. A `skill` below 1
    weakens the policy, down to random play at 0. `seed` makes a mixed or weakened policy repeat its draws.
    """
    checked_skill(skill)
    weights = find_weights(run, last)

    from rlrun.policy.weights import description_of, load_weights, network_from, policy_of

    saved = load_weights(weights)
    if torso is not None:
        if not (trained := description_of(saved)[0].users_torso):
            raise UserError(f"{weights} was trained without a torso of your own, so torso= cannot apply")
        saved["network"]["torso"] = {
            "type": reference_to(torso) if callable(torso) else torso,
            "kwargs": trained.kwargs,
        }
    return policy_of(network_from(saved, trust_code or torso is not None), skill, seed)


def export(
    run: PathLike | None = None,
    *,
    out: PathLike,
    last: bool = False,
    side: str | None = None,
    sample: bool = False,
    trust_code: bool = False,
    listener: Listener = pass_on_warnings,
) -> ExportResult:
    """Write the policy of a run or a weights file as ONNX or as source code. The suffix of `out` says which.

    As in `evaluate`, a run's config.yaml says which torso to import. A weights file alone needs `trust_code`.
    `sample` makes an ONNX model draw an action by a skill and a random number, which a source file always can.
    Weights of several sides need `side`, since a file holds one.
    """
    weights = find_weights(run, last)
    path = Path(out)
    if path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{out}: the name must end in {', '.join(_SUFFIXES[:-1])} or {_SUFFIXES[-1]}")
    if run is None:
        listener(Notice(f"exporting the latest run, {weights.parent}"))

    from rlrun.envs.probes.encoding import wrapper_names
    from rlrun.policy.export import export_network
    from rlrun.policy.side_weights import of_side, sides_in
    from rlrun.policy.weights import Trust, description_of, load_weights, network_from

    saved = load_weights(weights)
    sides = sides_in(saved)
    if side not in sides and (side is not None or len(sides) > 1):
        raise UserError(f"--side must be one of {', '.join(sides)}" if sides else "--side needs a run with env.sides")
    saved = of_side(saved, side) if side else saved
    config = RunFolder(weights.parent).config if run is None or Path(run).is_dir() else None
    if config:
        migrate_wrappers(saved, lambda: wrapper_names(resolve(Settings(config)).env))
    trust: Trust = trust_code
    if torso := description_of(saved)[0].users_torso:
        if path.suffix.lower() != ".onnx":
            raise UserError(f"source code cannot hold the torso {torso.type} of network.torso; export it as FILE.onnx")
        if config and not trust_code:
            trust = resolve(Settings(config)).network
    return ExportResult(str(weights), str(path), export_network(network_from(saved, trust), path, sample))
