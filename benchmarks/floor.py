"""Generated OTLP workloads, and the CPU time that any Python processor must spend on them: the scan floor."""

from __future__ import annotations

import itertools
import json
import random
from collections.abc import Iterator

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

Attributes = dict[str, str | int]
SpanSketch = tuple[str, Attributes]

STEPS_PER_RUN = 10
WORDS = [
    "def",
    "return",
    "import",
    "self",
    "value",
    "error",
    "test",
    "assert",
    "file",
    "path",
    "config",
    "line",
    "class",
    "module",
    "request",
    "response",
    "the",
    "of",
    "in",
    "with",
    "failed",
    "passed",
    "expected",
    "found",
    "update",
    "parser",
    "cache",
]


def scan(payload: bytes) -> None:
    """The floor: parse a request and read every span attribute into a dict."""
    for resource_spans in ExportTraceServiceRequest.FromString(payload).resource_spans:
        for scope_spans in resource_spans.scope_spans:
            for span in scope_spans.spans:
                values = {}
                for attribute in span.attributes:
                    value = attribute.value
                    kind = value.WhichOneof("value")
                    values[attribute.key] = getattr(value, kind) if kind else None


# Each workload yields the spans of one trace, root last.


def prose(rng: random.Random, size: int) -> str:
    lines = (" ".join(rng.choices(WORDS, k=9)) for _ in range(size // 30 + 1))
    return "\n".join(lines)[:size]


def messages(role: str, content: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": content}]}])


def agent_trace(rng: random.Random) -> Iterator[SpanSketch]:
    """Model and tool calls in turn, each with about 1 KB of content."""
    common: Attributes = {
        "gen_ai.agent.name": "coder",
        "gen_ai.conversation.id": rng.randbytes(8).hex(),
    }
    for _ in range(STEPS_PER_RUN):
        yield (
            "chat model-1",
            {
                "gen_ai.operation.name": "chat",
                **common,
                "gen_ai.provider.name": "example",
                "gen_ai.request.model": "model-1",
                "gen_ai.request.max_tokens": 4096,
                "gen_ai.response.model": "model-1",
                "gen_ai.response.id": rng.randbytes(12).hex(),
                "gen_ai.usage.input_tokens": rng.randrange(200, 20_000),
                "gen_ai.usage.output_tokens": rng.randrange(20, 900),
                "gen_ai.input.messages": messages("user", prose(rng, 620)),
                "gen_ai.output.messages": messages("assistant", prose(rng, 260)),
            },
        )
        tool = rng.choice(("read_file", "grep", "edit_file", "run_tests"))
        arguments = {"path": f"src/{rng.choice(WORDS)}.py", "limit": 200, "text": prose(rng, 90)}
        yield (
            f"execute_tool {tool}",
            {
                "gen_ai.operation.name": "execute_tool",
                **common,
                "gen_ai.tool.name": tool,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.id": f"call_{rng.randbytes(8).hex()}",
                "gen_ai.tool.call.arguments": json.dumps(arguments),
                "gen_ai.tool.call.result": prose(rng, 870),
            },
        )
    yield "invoke_agent coder", {"gen_ai.operation.name": "invoke_agent", **common}


def web_trace(rng: random.Random) -> Iterator[SpanSketch]:
    """A web request with three queries and a template: no agent in it."""
    for _ in range(3):
        yield (
            "SELECT orders",
            {
                "db.system.name": "postgresql",
                "db.namespace": "shop",
                "db.operation.name": "SELECT",
                "db.query.text": "SELECT id, total, state FROM orders WHERE customer_id = $1",
                "server.address": "db.example",
                "server.port": 5432,
            },
        )
    yield "render", {"code.function.name": "shop.views.render", "code.line.number": 88}
    yield (
        "GET /orders/{id}",
        {
            "http.request.method": "GET",
            "http.route": "/orders/{id}",
            "http.response.status_code": 200,
            "url.scheme": "https",
            "url.path": f"/orders/{rng.randrange(10**6)}",
            "server.address": "shop.example",
            "server.port": 443,
            "client.address": f"192.0.2.{rng.randrange(1, 255)}",
            "network.protocol.version": "1.1",
            "user_agent.original": "Mozilla/5.0 (X11; Linux x86_64)",
        },
    )


WORKLOADS = {"agent": agent_trace, "web": web_trace}


def endless_spans(workload: str) -> Iterator[Span]:
    rng = random.Random(0)
    clock = itertools.count(1_700_000_000 * 10**9, 10**8)
    while True:
        trace_id, root_id, began = rng.randbytes(16), rng.randbytes(8), next(clock)
        *children, root = WORKLOADS[workload](rng)
        for child in children:
            ids = {"span_id": rng.randbytes(8), "parent_span_id": root_id}
            yield build_span(child, next(clock), next(clock), trace_id=trace_id, **ids)
        yield build_span(root, began, next(clock), trace_id=trace_id, span_id=root_id)


def build_span(sketch: SpanSketch, start: int, end: int, **ids: bytes) -> Span:
    name, attributes = sketch
    span = Span(name=name, start_time_unix_nano=start, end_time_unix_nano=end, **ids)
    span.kind = Span.SPAN_KIND_INTERNAL
    for key, value in attributes.items():
        field = "int_value" if isinstance(value, int) else "string_value"
        span.attributes.add(key=key, value={field: value})
    return span


def generate(workload: str, span_count: int, batch_size: int) -> list[bytes]:
    spans = itertools.islice(endless_spans(workload), span_count)
    payloads = []
    while batch := list(itertools.islice(spans, batch_size)):
        request = ExportTraceServiceRequest()
        resource_spans = request.resource_spans.add()
        resource_spans.resource.attributes.add(key="service.name", value={"string_value": workload})
        resource_spans.scope_spans.add(scope={"name": "floor"}, spans=batch)
        payloads.append(request.SerializeToString())
    return payloads
