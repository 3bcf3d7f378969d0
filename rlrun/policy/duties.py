"""What an exported policy leaves to its caller."""

from rlrun.spaces.task import TaskSpec


def callers_duties(task: TaskSpec) -> dict[str, str]:
    """Gives each duty's name and text. A text is one line of ASCII, so that it can stand in a comment."""
    duties = {}
    if task.needs_mask() and not task.id_bits:
        duties["mask"] = "it learned with an action mask, so choose only among the actions that the mask allows"
    if task.wrappers:
        names = ", ".join(task.wrappers).encode("unicode_escape").decode()
        duties["wrappers"] = f"it learned through these, which the caller must apply, innermost first: {names}"
    return duties
