"""One small file per rule. A rule looks at a run's history and the latest fact, and returns a hit or nothing."""

from __future__ import annotations

from otel_stuck.detect.rules import (
    abnormal_end,
    cancelled,
    cycle,
    exact_repeat,
    exploration,
    long_reasoning,
    model_request_failed,
    no_progress,
    output_truncated,
    permission_denied,
    repeated_error,
    repeated_reply,
    stalled,
)

# no_progress comes after the other problems, because it leaves alone the calls that they cover.
ON_CALL = (
    exact_repeat.RULE,
    cycle.RULE,
    repeated_error.RULE,
    no_progress.RULE,
    permission_denied.RULE,
    exploration.RULE,
)
ON_REPLY = (repeated_reply.ON_REPLY, output_truncated.RULE, model_request_failed.RULE, long_reasoning.RULE)
ON_MESSAGE = (repeated_reply.ON_MESSAGE,)
ON_SILENCE = (stalled.RULE,)
ON_END = (abnormal_end.RULE, cancelled.RULE)
