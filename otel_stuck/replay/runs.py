"""Sorts the spans of a trace into runs of agents, and finds the run above each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from otel_stuck import conventions, dialects
from otel_stuck.dialects.readings import AgentReading, MessageReading, ModelReading, Reading, ToolReading
from otel_stuck.replay.ancestry import Ancestry
from otel_stuck.spans import Span

Turn = tuple[Span, AgentReading]
Work = tuple[Span, ModelReading | ToolReading | MessageReading]

# How many earlier runs a step whose wrapper has not come is compared with.
_STEP_CANDIDATES = 16


@dataclass(slots=True, eq=False)
class Run:
    """Turns and work are in order of start. A run whose agent span has not come has no turns."""

    id: str
    turns: list[Turn] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    parent: Run | None = None

    @property
    def name(self) -> str | None:
        return next((reading.agent for _, reading in (*self.turns, *self.work) if reading.agent), None)

    def text(self, key: str) -> str | None:
        """An attribute from the first of the run's spans that has it."""
        for spans in (self.turns, self.work):
            for span, _ in spans:
                if isinstance(value := span.attributes.get(key), str) and value:
                    return value
        return None


class Runs:
    """`keep` holds the ids of spans that findings point at: those are agents even if they look like wrappers."""

    def __init__(self, spans: Mapping[bytes, Span], keep: Collection[bytes] = ()) -> None:
        self.by_id: dict[str, Run] = {}
        self.by_span: dict[bytes, Run] = {}  # also by the id of an agent span that has not come
        self._spans = spans
        in_order = sorted(spans.values(), key=lambda span: (span.start_ns, span.is_open, span.end_ns))
        self._readings = {span.span_id: reading for span in in_order if (reading := dialects.read(span))}
        self._sort_spans()
        self._drop_wrappers(keep)
        self._join_loose_steps()
        self._find_parents()

    def _sort_spans(self) -> None:
        readings = self._readings
        owners = Ancestry(self._spans, {i for i, r in readings.items() if isinstance(r, AgentReading) or r.run_id})
        hosts = Ancestry(self._spans, {i for i, r in readings.items() if isinstance(r, AgentReading | ToolReading)})
        nearest = Ancestry(self._spans, readings)
        for span_id, reading in readings.items():
            span = self._spans[span_id]
            if isinstance(reading, AgentReading):
                self._file(span, reading.run_id or span_id.hex()).turns.append((span, reading))
                continue
            run = self._file(span, reading.run_id or self._run_id_at(owners.above(span), span))
            inside_call = not reading.run_id and isinstance(readings.get(hosts.above(span)), ToolReading)
            outer = readings.get(nearest.above(span))
            if isinstance(reading, ModelReading) and isinstance(outer, ModelReading):
                _fill_in(outer, reading)
            elif not inside_call:
                run.work.append((span, reading))
            elif isinstance(reading, ModelReading):
                run.work.append((span, replace(reading, internal=True)))

    def _file(self, span: Span, run_id: str) -> Run:
        if run_id not in self.by_id:
            self.by_id[run_id] = Run(run_id)
        self.by_span[span.span_id] = self.by_id[run_id]
        return self.by_id[run_id]

    def _run_id_at(self, owner_id: bytes, span: Span) -> str:
        if owner := self._readings.get(owner_id):
            return owner.run_id or owner_id.hex()
        run_id = (owner_id or span.trace_id[:8]).hex()
        if owner_id and owner_id not in self._spans:
            self.by_span[owner_id] = self.by_id.setdefault(run_id, Run(run_id))
        return run_id

    def _drop_wrappers(self, keep: Collection[bytes]) -> None:
        """A span that made no call is no agent if it is a container, or holds an agent of its own name."""
        nearest = Ancestry(self._spans, self._readings)
        turns = [turn for run in self.by_id.values() for turn in run.turns]
        wrapping = {(nearest.above(span), reading.agent) for span, reading in turns}

        def wraps(span: Span, reading: AgentReading) -> bool:
            doubled = not reading.run_id and (span.span_id, reading.agent) in wrapping
            return span.span_id not in keep and (reading.container or doubled)

        self.by_id = {i: r for i, r in self.by_id.items() if r.work or not all(wraps(*turn) for turn in r.turns)}
        self.by_span = {i: run for i, run in self.by_span.items() if run.id in self.by_id}

    def _join_loose_steps(self) -> None:
        """While an agent runs, its latest step hangs under a wrapper that has not come, and looks like a new run."""
        earlier: dict[str | None, list[Run]] = defaultdict(list)
        joined: dict[Run, Run] = {}
        for run in [run for run in self.by_id.values() if not run.turns and not run.work[0][1].run_id]:
            same_name = earlier[run.name]
            fitting = [other for other in same_name[-_STEP_CANDIDATES:] if _continues(other, run)]
            if len(fitting) == 1:
                fitting[0].work += run.work
                joined[self.by_id.pop(run.id)] = fitting[0]
            else:
                same_name.append(run)
        if joined:
            self.by_span = {span_id: joined.get(run, run) for span_id, run in self.by_span.items()}

    def _find_parents(self) -> None:
        hosts = {
            i for i, r in self._readings.items() if isinstance(r, AgentReading | ToolReading) and i in self.by_span
        }
        self.hosts = Ancestry(self._spans, hosts)
        for run in self.by_id.values():
            named = self.by_id.get(run.text(conventions.RUN_PARENT) or "")
            above = [self.by_span.get(self.hosts.above(span)) for span, _ in (*run.turns, *run.work[:1])]
            run.parent = next((other for other in (named, *above) if other and other is not run), None)
            run.turns = [turn for turn in run.turns if not turn[1].container] or run.turns
        _break_cycles(self.by_id.values())


def _fill_in(outer: ModelReading, inner: ModelReading) -> None:
    """Two views of one request may each know what the other does not."""
    for name in ("model", "provider", "said", "text", "reasoning", "requests", "input_tokens", "output_tokens"):
        if not getattr(outer, name) and getattr(inner, name):
            setattr(outer, name, getattr(inner, name))


def _continues(run: Run, step: Run) -> bool:
    """Whether `step` is one step at most, and began when `run` had finished all that it was doing."""
    last_span, last = run.work[-1]
    if last_span.is_open or last_span.end_ns > step.work[0][0].start_ns or len(step.work) > _STEP_CANDIDATES:
        return False
    replies = [_is_reply(reading) for _, reading in step.work]
    # After a reply come its calls. A reply in their place is a subagent's, which one of those calls started.
    return sum(replies) <= 1 and replies[0] != _is_reply(last)


def _is_reply(reading: Reading) -> bool:
    return isinstance(reading, ModelReading)


def _break_cycles(runs: Collection[Run]) -> None:
    reached_from: dict[Run, Run] = {}
    for first in runs:
        run: Run | None = first
        while run and run not in reached_from:
            reached_from[run] = first
            run = run.parent
        if run and reached_from[run] is first:
            run.parent = None
