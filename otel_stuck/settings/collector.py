"""Settings of `otel-stuck collector`."""

from __future__ import annotations

from dataclasses import dataclass

from otel_stuck.settings.kinds import setting, whole


@dataclass(frozen=True, kw_only=True)
class CollectorSettings:
    max_attribute_bytes: int | None = setting(None, whole(64))
