"""The commands' default listener."""

from warnings import warn

from rlrun.records import Notice


def pass_on_warnings(event: object) -> None:
    """Turns a command's warnings into Python's, and ignores all other events."""
    if isinstance(event, Notice) and event.is_warning:
        warn(event.text, RuntimeWarning, stacklevel=2)
