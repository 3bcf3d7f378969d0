"""The commands' default listener."""

from warnings import warn

from rlrun.records import Notice, Waiting


def pass_on_warnings(event: object) -> None:
    """Turns warnings into Python's, and its wait for a game that a person must start. It ignores the rest."""
    if isinstance(event, Notice) and (event.is_warning or (isinstance(event, Waiting) and event.needs_person)):
        warn(event.text, RuntimeWarning, stacklevel=2)
