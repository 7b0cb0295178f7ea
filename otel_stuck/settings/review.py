"""Settings of the AI review."""

from __future__ import annotations

from dataclasses import dataclass

from otel_stuck.settings.kinds import TEXT, URL, setting, whole


@dataclass(frozen=True, kw_only=True)
class ReviewSettings:
    ai_provider: str | None = setting(None, TEXT)
    ai_model: str | None = setting(None, TEXT)
    ai_base_url: str | None = setting(None, URL)
    ai_max_tokens: int = setting(6000, whole(1))
