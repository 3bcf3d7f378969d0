"""`match` and `play`, for turn-based games. `match` also serves teams with sides."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlrun.api.listeners import pass_on_warnings
from rlrun.config.objects import reference_to
from rlrun.config.opponents import FORMS, kind_of
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.errors import ConfigError, UserError
from rlrun.policy.skill import checked_skill
from rlrun.records import (
    Listener,
    MatchResult,
    Notice,
    PlayResult,
)
from rlrun.store.run_folder import PathLike, RunFolder, find_weights

if TYPE_CHECKING:
    from rlrun.evaluation.games.evaluator import GameEvaluator


def match(
    a: PathLike | Callable[..., Any],
    b: PathLike | Callable[..., Any],
    *,
    games: int = 100,
    opening: int | None = None,
    seed: int | None = None,
    run: PathLike | None = None,
    skill: float = 1.0,
    skill_b: float = 1.0,
    listener: Listener = pass_on_warnings,
) -> MatchResult:
    """Play `a` in each seat in turn, against `b` in the others. Each is a run, or an opponent as in `eval.opponent`.

    The game is that of `run`: by default the first of the two that is a run, and else the latest. `skill` weakens `a`,
    and `skill_b` weakens `b`. In a team game with `env.sides`, the sides take the place of the seats.
    """
    names = [reference_to(one) if callable(one) else str(one) for one in (a, b)]
    if games < 1 or (opening or 0) < 0:
        raise UserError(f"--games must be at least 1 and --opening at least 0, got {games} and {opening or 0}")
    paths = [Path(name) for name in names if kind_of(name) == "weights"]
    for key, name in zip("AB", names, strict=True):
        if not kind_of(name) or (Path(name) in paths and not Path(name).exists()):
            raise ConfigError(key, f"got {name!r}; expected {FORMS}")
    for key, name, level in zip(("--skill", "--skill-b"), names, (skill, skill_b), strict=True):
        if checked_skill(level, key) < 1 and kind_of(name) != "weights":
            raise UserError(f"{key} weakens a run or a weights file, and {name} is neither")
    folders = (path if path.is_dir() else path.parent for path in paths)
    run = run or next((folder for folder in folders if RunFolder(folder).config.is_file()), None)
    if (config := resolve(Settings(RunFolder.find(run).config, {"device": "cpu"}))).env.sides:
        if opening:
            raise UserError("--opening applies to a turn-based game, and not to sides")
        if run is None:
            listener(Notice(f"the game is that of the latest run, {RunFolder.find(run).path}"))

        from rlrun.evaluation.sides.match import Entrant, run_sides_match

        entrants = Entrant("A", names[0], skill), Entrant("B", names[1], skill_b)
        seed = config.seed if seed is None else seed
        return run_sides_match(config, find_weights(run, False), *entrants, games, seed, listener)
    with _opened_game(run, False, seed, "match", listener) as (evaluator, _):
        from rlrun.evaluation.games.match import run_match

        return run_match(evaluator, names[0], names[1], games, opening, listener, (skill, skill_b))


def play(
    run: PathLike | None = None,
    *,
    seat: int = 0,
    seed: int | None = None,
    last: bool = False,
    skill: float = 1.0,
    ask: Callable[[str], str] = input,
    show: Callable[[str], object] = print,
    listener: Listener = pass_on_warnings,
) -> PlayResult:
    """Let a person play one game against a run's policy. `ask` gets their moves, and `show` takes the text for them."""
    checked_skill(skill, "--skill")
    with _opened_game(run, last, secrets.randbits(31) if seed is None else seed, "play", listener) as (evaluator, path):
        from rlrun.evaluation.games.person import run_game

        return run_game(evaluator, str(path), seat, ask, show, skill)


@contextmanager
def _opened_game(
    run: PathLike | None, last: bool, seed: int | None, stream: str, listener: Listener
) -> Iterator[tuple["GameEvaluator", Path]]:
    folder = RunFolder.find(run)
    config = resolve(Settings(folder.config, {"device": "cpu"}))
    weights = find_weights(folder.path, last)
    if not config.env.takes_turns:
        needed = "a run of a game with `api: turn-based`" + " or with env.sides" * (stream == "match")
        raise UserError(f"{stream} needs {needed}, and {folder.path} learned {config.name}")
    if config.env.is_live and stream == "play":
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
