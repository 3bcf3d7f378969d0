"""The commands as functions. Each checks its input before it imports torch, which takes seconds."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any
from warnings import warn

from msgspec.structs import replace

from rlrun.config.changes import (
    ESTIMATE_MAY_CHANGE,
    EVAL_MAY_CHANGE,
    RESUME_MAY_CHANGE,
    START_ANEW,
    refuse_edits,
    refuse_overrides_outside,
    schedule_notices,
)
from rlrun.config.convert import convert
from rlrun.config.objects import MOVE_IT, is_unnamed, local_references, reference_to
from rlrun.config.opponents import FORMS, kind_of
from rlrun.config.resolve import is_as_written, resolve
from rlrun.config.schema import Config, DataConfig, EvalConfig
from rlrun.config.settings import ConfigLike, Overrides, Settings
from rlrun.errors import ConfigError, UserError
from rlrun.records import (
    CheckResult,
    CollectResult,
    EstimateResult,
    ExportResult,
    Listener,
    MatchResult,
    Notice,
    PlayResult,
    TrainResult,
)
from rlrun.store.checkpoints import has_checkpoint, load_checkpoint
from rlrun.store.run_folder import PathLike, RunFolder, find_weights, refuse_unless_empty
from rlrun.system.files import path_list
from rlrun.training.callback import Callback

if TYPE_CHECKING:
    from rlrun.evaluation.games.evaluator import GameEvaluator
    from rlrun.policy.policy import Policy

_ANOTHER_ENV = ("env.id", "env.factory", "env.command", "env.kwargs", "env.wrappers")
Callbacks = Callback | Sequence[Callback] | None


def pass_on_warnings(event: object) -> None:
    if isinstance(event, Notice) and event.is_warning:
        warn(event.text, RuntimeWarning, stacklevel=2)


def train(
    config: ConfigLike,
    overrides: Overrides = None,
    out: PathLike | None = None,
    *,
    callbacks: Callbacks = (),
    listener: Listener = pass_on_warnings,
) -> TrainResult:
    """Train from a config file, a shipped config's name or a dict, into `out` or a new folder under runs/."""
    began = perf_counter()
    source = Settings(config, overrides)
    resolved = resolve(source)
    if out is not None:
        refuse_unless_empty(out)

    def open_folder(closers: ExitStack) -> RunFolder:
        name = "game" if resolved.env.command else resolved.env.name.partition("@")[0].removeprefix("__main__:")
        folder = RunFolder.create(out, source.name or name or "offline")
        closers.enter_context(folder.locked())
        if keys := ", ".join(key for key, reference in local_references(resolved) if is_unnamed(reference)):
            problem = "no import can find this code, so another process must be given it again to resume the run"
            listener(Notice(f"{keys}: {problem}; to avoid that, {MOVE_IT}", is_warning=True))
        return folder

    from rlrun.training.run import run_training

    with source.locating_errors():
        return run_training(source, None, open_folder, listener, _listed(callbacks), began)


def resume(
    run: PathLike | None = None,
    overrides: Overrides = None,
    *,
    callbacks: Callbacks = (),
    listener: Listener = pass_on_warnings,
) -> TrainResult:
    """Continue a run, by default the latest, from its newest whole checkpoint."""
    began = perf_counter()
    folder = RunFolder.find(run)
    if not has_checkpoint(folder.checkpoints):
        _refuse_unless_just_begun(folder)
    with folder.locked():
        source = Settings(folder.config, overrides)
        config = resolve(source)
        refuse_overrides_outside(source, RESUME_MAY_CHANGE, START_ANEW)
        if "train.init_from" in source.overridden:
            raise ConfigError("train.init_from", f"applies to a new run alone. {START_ANEW}", "override")
        saved = load_checkpoint(folder.checkpoints, listener)
        with source.locating_errors():
            refuse_edits(config, saved["settings"] if saved else {})
        for text in schedule_notices(resolve(Settings(folder.config)), config):
            listener(Notice(text))

        from rlrun.training.run import run_training

        with source.locating_errors():
            return run_training(source, saved, lambda _: folder, listener, _listed(callbacks), began)


def _listed(callbacks: Callbacks) -> list[object]:
    return [] if callbacks is None else list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]


def _refuse_unless_just_begun(folder: RunFolder) -> None:
    """A run that was killed before its first checkpoint starts over. Any other folder holds something to lose."""
    problem, found = f"{folder.path} holds no checkpoint", folder.results()
    if any(name.endswith(".safetensors") for name in found):
        raise UserError(f"{problem}, and starting over would replace its weights. {START_ANEW}")
    if found or not is_as_written(folder.config):
        advice = f"to train from its config in a new folder, use `rlrun train {folder.config}`"
        raise UserError(f"{problem}, and starting over could replace {(found or ['config.yaml'])[0]}; {advice}")


def evaluate(
    run: PathLike | None = None,
    overrides: Overrides = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    last: bool = False,
    render: bool = False,
    fps: float | None = None,
    video: PathLike | None = None,
    data: PathLike | Sequence[PathLike] | None = None,
    listener: Listener = pass_on_warnings,
) -> Any:
    """Play a run's best weights, or its last, on other episodes than those that chose them. Gives an `EvalResult`.

    With `data`, nothing is played: an `EstimateResult` says what they would earn, by those logged episodes.
    """
    folder = RunFolder.find(run)
    source = Settings(folder.config, overrides)
    if data is not None:
        if render or video or fps or episodes is not None:
            raise UserError("--data plays nothing, so --episodes, --render, --fps and --video cannot apply")
        if run is None:
            listener(Notice(f"estimating the latest run, {folder.path}"))
        return _estimate(source, find_weights(folder.path, last), list(map(str, path_list(data))), seed, listener)
    source.repeat_in_eval_env()
    config = resolve(source)
    refuse_overrides_outside(source, EVAL_MAY_CHANGE, "The other settings apply to training alone")
    weights = find_weights(folder.path, last)
    if episodes is None:
        is_watched = (render or video) and "eval.episodes" not in source.overridden
        episodes = 1 if is_watched else config.eval.episodes or EvalConfig().episodes
    if episodes < 1:
        raise UserError(f"--episodes must be at least 1, got {episodes}")
    if fps is not None and not (0 < fps < 1e6 and (render or video)):
        raise UserError("--fps must be above 0, and needs --render or --video")
    if "env.ray" not in source.overridden:  # The cluster that trained the run may be busy, or gone.
        config = replace(config, env=replace(config.env, ray=None))
    elif config.env.ray and (render or video or min(config.eval.num_envs, episodes) == 1):
        problem = "cannot apply: one episode at a time plays in this process; set eval.num_envs, and show no episodes"
        raise ConfigError("env.ray", problem, "override")
    if run is None:
        listener(Notice(f"evaluating the latest run, {folder.path}"))

    from rlrun.evaluation.run import Viewing, run_evaluation

    viewing = Viewing(render, fps, Path(video) if video else None)
    repeats_calls = not any(key.removeprefix("eval.").startswith(_ANOTHER_ENV) for key in source.changed)
    seed = config.seed if seed is None else seed
    with source.locating_errors():
        return run_evaluation(_with_own_seed(config, folder), weights, episodes, seed, viewing, listener, repeats_calls)


def _estimate(
    source: Settings, weights: Path, paths: list[str], seed: int | None, listener: Listener
) -> EstimateResult:
    """The logs are read as the run read its own, if it had any."""
    refuse_overrides_outside(source, ESTIMATE_MAY_CHANGE, "The other settings do not change an estimate")
    reading = source.values.get("data") or {}
    config = resolve(source if "path" in reading else Settings(source.values, {"data": None}))
    with source.locating_errors():
        data = convert(reading | {"path": paths}, DataConfig, "data")

    from rlrun.evaluation.estimates.run import run_estimate

    return run_estimate(config, weights, data, config.seed if seed is None else seed, listener)


def check(config: ConfigLike, overrides: Overrides = None) -> CheckResult:
    """Play a config's environment at random for a few seconds, and train nothing. Faults go into `problems`."""
    resolved = resolve(source := Settings(config, overrides))
    if resolved.is_offline:
        raise UserError(f"this config learns from logged episodes; check those with `rlrun inspect {resolved.name}`")

    from rlrun.evaluation.check import run_check

    return run_check(source)


def load(
    run: PathLike | None = None,
    last: bool = False,
    *,
    trust_code: bool = False,
    torso: Callable[..., Any] | str | None = None,
) -> "Policy":
    """The policy of a run or a weights file, on the CPU. Only `trust_code` lets it import a torso that they name.

    `torso` takes the place of that one, for a class that has moved or that no import can find.
    """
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
    return policy_of(network_from(saved, trust_code or torso is not None))


def collect(
    run: PathLike | None = None,
    *,
    out: PathLike,
    episodes: int = 100,
    epsilon: float = 0.0,
    seed: int | None = None,
    last: bool = False,
    listener: Listener = pass_on_warnings,
) -> CollectResult:
    """Play a run's policy, and write its episodes into a new or empty folder in the format that `data` reads."""
    folder = RunFolder.find(run)
    if episodes < 1 or not 0 <= epsilon <= 1:
        raise UserError(f"--episodes must be at least 1 and --epsilon from 0 to 1, got {episodes} and {epsilon}")
    source = Settings(
        folder.config, {"eval.epsilon": epsilon, "device": "cpu"} | ({} if seed is None else {"seed": seed})
    )
    config, weights = resolve(source), find_weights(folder.path, last)
    refuse_unless_empty(out, advice="name a new one")
    if run is None:
        listener(Notice(f"collecting with the latest run, {folder.path}"))

    from rlrun.evaluation.collect import run_collection

    with source.locating_errors():
        return run_collection(_with_own_seed(config, folder), weights, episodes, config.seed, Path(out), listener)


def export(
    run: PathLike | None = None,
    *,
    out: PathLike,
    last: bool = False,
    trust_code: bool = False,
    listener: Listener = pass_on_warnings,
) -> ExportResult:
    """Write the policy of a run or a weights file as FILE.onnx, or as FILE.cs.

    As in `evaluate`, a run's config.yaml says which torso to import. A weights file alone needs `trust_code`.
    """
    weights, path = find_weights(run, last), Path(out)
    if path.suffix.lower() not in (".onnx", ".cs"):
        raise UserError(f"{out}: the name must end in .onnx or .cs")
    if run is None:
        listener(Notice(f"exporting the latest run, {weights.parent}"))

    from rlrun.envs.probes.encoding import wrapper_names
    from rlrun.policy.export import export_network
    from rlrun.policy.weights import Trust, description_of, load_weights, network_from

    saved = load_weights(weights)
    config = RunFolder(weights.parent).config if run is None or Path(run).is_dir() else None
    if config and "wrappers" not in saved["task"]:  # Before format 3, only config.yaml named them.
        saved["task"]["wrappers"] = wrapper_names(resolve(Settings(config)).env)
    trust: Trust = trust_code
    if torso := description_of(saved)[0].users_torso:
        if path.suffix.lower() == ".cs":
            raise UserError(f"C# export cannot hold the torso {torso.type} of network.torso; export it as FILE.onnx")
        if config and not trust_code:
            trust = resolve(Settings(config)).network
    return ExportResult(str(weights), str(path), export_network(network_from(saved, trust), path))


def match(
    a: PathLike | Callable[..., Any],
    b: PathLike | Callable[..., Any],
    *,
    games: int = 100,
    opening: int | None = None,
    seed: int | None = None,
    run: PathLike | None = None,
    listener: Listener = pass_on_warnings,
) -> MatchResult:
    """Play `a` in each seat in turn, against `b` in the others. Each is a run, or an opponent as in `eval.opponent`.

    The game is that of `run`: by default the first of the two that is a run, and else the latest.
    """
    names = [reference_to(one) if callable(one) else str(one) for one in (a, b)]
    if games < 1 or (opening or 0) < 0:
        raise UserError(f"--games must be at least 1 and --opening at least 0, got {games} and {opening or 0}")
    paths = [Path(name) for name in names if kind_of(name) == "weights"]
    for key, name in zip("AB", names, strict=True):
        if not kind_of(name) or (Path(name) in paths and not Path(name).exists()):
            raise ConfigError(key, f"got {name!r}; expected {FORMS}")
    folders = (path if path.is_dir() else path.parent for path in paths)
    run = run or next((folder for folder in folders if RunFolder(folder).config.is_file()), None)
    with _opened_game(run, False, seed, "match", listener) as (evaluator, _):
        from rlrun.evaluation.games.match import run_match

        return run_match(evaluator, names[0], names[1], games, opening, listener)


def play(
    run: PathLike | None = None,
    *,
    seat: int = 0,
    seed: int | None = None,
    last: bool = False,
    ask: Callable[[str], str] = input,
    show: Callable[[str], object] = print,
    listener: Listener = pass_on_warnings,
) -> PlayResult:
    """Let a person play one game against a run's policy. `ask` gets their moves, and `show` takes the text for them."""
    with _opened_game(run, last, secrets.randbits(31) if seed is None else seed, "play", listener) as (evaluator, path):
        from rlrun.evaluation.games.person import run_game

        return run_game(evaluator, str(path), seat, ask, show)


@contextmanager
def _opened_game(
    run: PathLike | None, last: bool, seed: int | None, stream: str, listener: Listener
) -> Iterator[tuple["GameEvaluator", Path]]:
    folder = RunFolder.find(run)
    config, weights = resolve(Settings(folder.config, {"device": "cpu"})), find_weights(folder.path, last)
    if not config.env.takes_turns:
        raise UserError(
            f"{stream} needs a run of a game with `api: turn-based`, and {folder.path} learned {config.name}"
        )
    if config.env.command and stream == "play":
        raise UserError("play cannot show a live game; export the policy, and play against it in the game itself")
    if run is None:
        listener(Notice(f"the game is that of the latest run, {folder.path}"))

    from rlrun.evaluation.build import evaluator_of_weights
    from rlrun.evaluation.games.evaluator import GameEvaluator

    with ExitStack() as closers:
        evaluator = evaluator_of_weights(
            config, weights, config.seed if seed is None else seed, stream, closers, listener
        )
        assert isinstance(evaluator, GameEvaluator)
        yield evaluator, folder.path


def _with_own_seed(config: Config, folder: RunFolder) -> Config:
    """Another seed gives other episodes, but the environment is still built from the seed that it was trained with."""
    return replace(config, seed=resolve(Settings(folder.config)).seed)
