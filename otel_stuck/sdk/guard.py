"""Where we meet the host program. A fault of ours may cost a finding, but never a span or the agent."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, ParamSpec, TypeVar

from otel_stuck.errors import SettingsError
from otel_stuck.settings import Settings

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

_said: set[str] = set()


def guarded(function: Callable[P, T]) -> Callable[P, T | None]:
    """In place of raising, the function returns None. Its first fault is logged."""
    place = getattr(function, "__qualname__", repr(function))

    @functools.wraps(function)
    def safely(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except Exception:
            if is_first(place):
                logger.exception("fault in %s; the program goes on, but findings may be missed", place)
            return None

    return safely


def is_first(topic: str) -> bool:
    """True once per process, for what should be logged only once."""
    first = topic not in _said
    _said.add(topic)
    return first


def load_settings(whole: Settings | None, arguments: dict[str, Any]) -> Settings:
    """A bad argument raises SettingsError. A bad variable or file must not stop the program, so it is logged."""
    if whole is not None:
        return replace(whole, **arguments)
    try:
        return Settings.load(**arguments)
    except SettingsError as error:
        given = {name: value for name, value in arguments.items() if value is not None}
        if not given.keys() <= {field.name for field in fields(Settings)}:
            raise
        # The settings that could not be read may have forbidden content.
        values: dict[str, Any] = {"content": "none", **given}
        fallback = Settings(**values)
        if is_first(str(error)):
            logger.warning("%s; going on with the default settings, and without content", error)
        return fallback
