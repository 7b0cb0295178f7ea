"""Ports, waiting and background processes."""

from __future__ import annotations

import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# Below the ports that the system gives to outgoing connections, so none is taken between our check and its use.
_PORTS = range(20_000, 32_000)
_handed_out: set[int] = set()


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_port() -> int:
    """A loopback port that is free now, and that this process has not been given before."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        if port not in _handed_out and is_free(port):
            _handed_out.add(port)
            return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition: Callable[[], T | None], seconds: float = 60, what: str = "the condition") -> T:
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + seconds
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return value


class Process:
    """A background process in a group of its own, with both its outputs in `log`. A `with` block stops it."""

    def __init__(
        self,
        command: Sequence[object],
        log: Path,
        env: Mapping[str, str | None] | None = None,
        cwd: Path | None = None,
    ) -> None:
        """`env` is added to our own environment; None takes a variable out."""
        self.log = log
        variables = {**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})}
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={name: value for name, value in variables.items() if value is not None},
                cwd=cwd,
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace")

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def wait_for(self, condition: Callable[[], T | None], seconds: float = 120, what: str = "the condition") -> T:
        """Like wait_until, but it gives up at once if the process ends, and quotes the log."""

        def check() -> T | None:
            was_running = self.running
            value = condition()
            if not value and not was_running:
                raise ChildProcessError(f"exit status {self.popen.returncode} while waiting for {what}")
            return value

        try:
            return wait_until(check, seconds, what)
        except (TimeoutError, ChildProcessError) as error:
            raise type(error)(f"{error}; {self.log} ends with:\n{self.output[-2000:]}") from None

    def stop(self, seconds: float = 20) -> int:
        """Asks it to end, kills it if it does not, and gives its exit status."""
        if self.running:
            self.popen.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(seconds)
        return self.kill()

    def kill(self) -> int:
        """SIGKILL, for its children too."""
        # macOS answers with a permission error when only zombies are left.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        return self.popen.wait()

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
