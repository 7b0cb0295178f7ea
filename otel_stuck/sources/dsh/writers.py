"""Whether dsh still has a session loaded. No event says so, but its writer holds a lock."""

from __future__ import annotations

import re
from pathlib import Path

_LOCKS = Path("/proc/locks")
_HELD = re.compile(r"^\d+: FLOCK .* \w+:\w+:(\d+) ", re.MULTILINE)


def is_being_written(log: Path, log_format: int) -> bool | None:
    """None when there is no telling: format 0 has no lock, and only Linux lists locks.

    The lock is never opened or tried. dsh takes it without waiting, so a probe could make a person's resume fail.
    """
    if log_format == 0:
        return None
    try:
        held = _HELD.findall(_LOCKS.read_text())
    except OSError:
        return None
    try:
        # The device is not compared: on overlay and btrfs mounts the list has another number than `stat` gives.
        return str(log.with_name("session.lock").stat().st_ino) in held
    except OSError:
        return False
