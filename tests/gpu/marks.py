import pytest


def slow_but(names, *quick):
    """Gives the names as a test's parameters, of which all but `quick` are marked slow."""
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]
