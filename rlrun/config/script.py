"""Whether another process can import something from the running script, and by which name."""

import ast
import sys
import traceback
from pathlib import Path

_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")


def script_module(names: set[str]) -> str | None:
    """Gives the script as a module's name or a path, if importing it would define `names` and train nothing.

    For that, the script must be running under `if __name__ == "__main__":`, and must not bind those names there.
    """
    main = sys.modules["__main__"]
    path = Path(getattr(main, "__file__", None) or "").resolve()
    lines = [line for frame, line in traceback.walk_stack(None) if frame.f_globals is vars(main)]
    if not (lines and path.suffix == ".py" and path.is_file()):
        return None
    try:
        statements = ast.parse(path.read_bytes()).body
    except SyntaxError:  # It was edited while it ran.
        return None
    guards = [node for node in statements if isinstance(node, ast.If) and ast.unparse(node.test) in _GUARDS]
    guarded = [statement for guard in guards for statement in guard.body]
    is_guarded = any(statement.lineno <= lines[-1] <= (statement.end_lineno or 0) for statement in guarded)
    if not is_guarded or names & {_bound_by(node) for statement in guarded for node in ast.walk(statement)}:
        return None
    if (spec := getattr(main, "__spec__", None)) and spec.name != "__main__":  # python -m
        return str(spec.name)
    if "." in path.stem or getattr(sys.modules.get(path.stem, main), "__file__", None) not in (
        main.__file__,
        str(path),
    ):
        return None  # An import would find another module.
    return path.stem if path.parent == Path.cwd() and path.stem.isidentifier() else str(path)


def _bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return node.name
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return node.id if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else None
