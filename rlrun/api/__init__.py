"""The commands as functions. Each checks its input before it imports torch, which takes seconds."""

from rlrun.api.evaluation import check, collect, evaluate
from rlrun.api.games import match, play
from rlrun.api.listeners import pass_on_warnings
from rlrun.api.policies import export, load
from rlrun.api.training import Callbacks, resume, train

__all__ = [
    "Callbacks",
    "check",
    "collect",
    "evaluate",
    "export",
    "load",
    "match",
    "pass_on_warnings",
    "play",
    "resume",
    "train",
]
