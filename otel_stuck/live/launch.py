"""What `otel-stuck run` does inside the program. Until that imports LangChain or OpenTelemetry, next to nothing."""

from __future__ import annotations

import functools

from otel_stuck.live.imports import after_import

_TRIGGERS = ("langchain_core", "opentelemetry.trace")


def begin() -> None:
    for name in _TRIGGERS:
        after_import(name, _activate)


@functools.cache
def _activate() -> None:
    from otel_stuck.live import console, hooks

    console.take_over()
    hooks.install()
