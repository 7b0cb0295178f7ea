"""The agent keeps coming back to the same answer, though not in a row or not with the same words."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from otel_stuck.detect.findings import Hit, Rule, Severity, loop_hit
from otel_stuck.detect.history import Call, History
from otel_stuck.detect.wording import because, call_of, quote


def check(history: History, call: Call) -> Hit | None:
    return None if call.covered else _same_call(history, call) or _same_answer(history, call)


def _same_call(history: History, call: Call) -> Hit | None:
    settings, fact = history.settings, call.fact
    if history.times(call) < settings.no_progress_threshold:
        return None
    recent = history.calls if call.patient else history.calls[-settings.no_progress_window :]
    same = [other for other in recent if other.key == call.key and not other.covered]
    if not _enough(history, same):
        return None

    def says(count: int) -> str:
        return f"came back to {call_of(fact)} {count} times and got the same result{because(fact.result_quote)}"

    return loop_hit(history, same, says, call.key)


def _same_answer(history: History, call: Call) -> Hit | None:
    settings, fact = history.settings, call.fact
    # Short results and those of edits are acknowledgements, which different work rightly shares.
    if fact.result_length < settings.no_progress_min_chars or not fact.result or (call.edit and not call.failed):
        return None
    same: list[Call] = []
    for other in history.calls[: -settings.no_progress_window - 1 : -1]:
        if other.fact.tool == fact.tool:
            if other.fact.result != fact.result or other.covered:
                break
            same.insert(0, other)
    if not _enough(history, same):
        return None

    def says(count: int) -> str:
        return (
            f"got the same answer from {quote(fact.tool)} {count} times, whatever it asked{because(fact.result_quote)}"
        )

    return loop_hit(history, same, says, (fact.tool, fact.result))


def _enough(history: History, same: Sequence[Call]) -> bool:
    threshold = history.settings.no_progress_threshold
    if len(same) < threshold:
        return False
    return history.weigh(same) >= history.needed(threshold, same[-1].patient or _in_waiting_cycle(history, same))


def _in_waiting_cycle(history: History, same: Sequence[Call]) -> bool:
    """Whether the last two repeats each ended a short lap that held a wait."""
    ends = [history.calls.index(call) + 1 for call in same[-3:]]
    laps = [history.calls[start:end] for start, end in pairwise(ends)]
    return all(len(lap) <= history.settings.cycle_max_calls and any(call.waits for call in lap) for lap in laps)


RULE = Rule("no_progress", Severity.PROBLEM, check)
