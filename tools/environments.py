"""Extra virtual environments, for requirements that would move the versions in the project's own."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.cache import cached, run


def environment(requirements: Sequence[str], python: str = sys.executable) -> Path:
    """The interpreter of a cached environment that holds `requirements`, which are arguments of `pip install`.

    It is shared and outlives the checkout, so it is not for this project's own code: put that on PYTHONPATH.
    """
    base = str(Path(python).resolve()) if Path(python).exists() else python
    key = hashlib.sha256(repr((base, list(requirements))).encode()).hexdigest()[:16]

    def fill(folder: Path) -> None:
        uv = (sys.executable, "-m", "uv")
        run(*uv, "venv", "--python", base, "--no-python-downloads", folder / "venv")
        run(*uv, "pip", "install", "--compile-bytecode", "--python", folder / "venv", *requirements)

    return cached(f"python-{key}", fill) / "venv" / "bin" / "python"
