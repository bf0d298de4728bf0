"""A user's own extractors and heads, from a Python file that the user names. Nothing else is ever run as code."""

import importlib.util
import inspect
import sys
from pathlib import Path

from data_manifests import InputError


def load_plugin(path: Path) -> None:
    """Import the file. It adds its classes to `EXTRACTORS` or `HEADS`."""
    spec = importlib.util.spec_from_file_location(f"groupact_plugin_{path.stem}", path.absolute())
    if not path.is_file() or not spec or not spec.loader:
        raise InputError(f"--plugin {path} is not a Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), str(path.absolute()), "exec"), vars(module))  # cached bytecode misses quick edits


def source_file(kind: type) -> Path | None:
    """None for a class that was typed into a notebook."""
    try:
        path = Path(inspect.getfile(kind)).absolute()
    except (TypeError, OSError):
        return None
    return path if path.is_file() else None
