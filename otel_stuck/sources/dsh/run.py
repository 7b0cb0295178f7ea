"""Gives one session's spans their ids and times, and collects them."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from otel_stuck.sources.drafts import Draft, RunDrafter
from otel_stuck.spans import Attributes, Span, derive_span_id

MILLISECOND_NS = 1_000_000


class Slot(NamedTuple):
    """Where a span goes, fixed at its start."""

    span_id: bytes
    parent_id: bytes
    start_ms: int


class Run:
    def __init__(self, drafter: RunDrafter, trace_id: bytes, session_id: str, resource: Attributes) -> None:
        self.drafter = drafter
        self.now_ms = 0  # of the latest event; it never goes back
        self.spans: list[tuple[int, Span]] = []  # each with the time at which the log told of it
        self._trace_id = trace_id
        self._session_id = session_id
        self._resource = resource
        self._starts: Counter[tuple[str, int]] = Counter()

    def slot(self, kind: str, parent_id: bytes) -> Slot:
        # Not by seq, which changes when dsh converts a log to a newer format.
        self._starts[kind, self.now_ms] += 1
        span_id = derive_span_id(self._trace_id, self._session_id, kind, self.now_ms, self._starts[kind, self.now_ms])
        return Slot(span_id, parent_id, self.now_ms)

    def announce(self, draft: Draft, slot: Slot) -> None:
        self._add(draft, slot, 0)

    def finish(self, draft: Draft, slot: Slot) -> None:
        self._add(draft, slot, self.now_ms * MILLISECOND_NS)

    def _add(self, draft: Draft, slot: Slot, end_ns: int) -> None:
        start_ns = slot.start_ms * MILLISECOND_NS
        span = draft.span(self._trace_id, slot.span_id, slot.parent_id, start_ns, end_ns, self._resource)
        self.spans.append((self.now_ms, span))
