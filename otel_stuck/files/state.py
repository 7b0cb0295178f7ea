"""Where our own files go, and how they are written."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path


def state_dir(purpose: str) -> Path:
    """The user's folder for `recordings`, `reviews` and the like. It may not exist yet."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "otel-stuck" / purpose


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, also after a crash. Only the owner may read it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, scratch = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(scratch, path)
    finally:
        Path(scratch).unlink(missing_ok=True)
