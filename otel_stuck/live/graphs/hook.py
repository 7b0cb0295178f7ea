"""Puts our handler into every LangChain run."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.tracers.context import register_configure_hook
from opentelemetry import context

from otel_stuck.live.graphs.handler import GraphHandler
from otel_stuck.live.imports import after_import
from otel_stuck.sdk.guard import guarded

_handler = GraphHandler()


def register() -> None:
    # As the variable's default, the handler is also there in threads that start with an empty context.
    register_configure_hook(ContextVar("otel_stuck", default=_handler), inheritable=True)
    after_import("langchain_core.language_models.chat_models", _nest_under_model_calls)


@guarded
def _nest_under_model_calls() -> None:
    """Make a model call's span current while it runs, so that the program's HTTP spans nest in it.

    Callbacks cannot do that, since an async call's last one runs in a copy of the context.
    """
    from langchain_core.language_models.chat_models import BaseChatModel

    model: Any = BaseChatModel
    if not (hasattr(model, "_generate_with_cache") and hasattr(model, "_agenerate_with_cache")):
        return
    generate, agenerate = model._generate_with_cache, model._agenerate_with_cache

    @functools.wraps(generate)
    def nested(*args: Any, **kwargs: Any) -> Any:
        with _inside(kwargs.get("run_manager")):
            return generate(*args, **kwargs)

    @functools.wraps(agenerate)
    async def anested(*args: Any, **kwargs: Any) -> Any:
        with _inside(kwargs.get("run_manager")):
            return await agenerate(*args, **kwargs)

    model._generate_with_cache, model._agenerate_with_cache = nested, anested


@contextmanager
def _inside(run_manager: Any) -> Iterator[None]:
    call = _handler.call_of(getattr(run_manager, "run_id", None))
    token = call.attach() if call else None
    try:
        yield
    finally:
        if token:
            context.detach(token)
