"""Shows a trace request to the checker, and adds its marks to the request's own bytes."""

from __future__ import annotations

import logging

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_stuck.conventions import SERVICE_NAME
from otel_stuck.dialects import MARKERS, content_switch
from otel_stuck.marking.checker import Checker
from otel_stuck.marking.marks import Mark
from otel_stuck.otlp.batches_outline import Outline
from otel_stuck.otlp.convert import decode_attributes, decode_span, encode_attributes, encode_event
from otel_stuck.spans import Span
from otel_stuck.text import encodable, one_line

MAX_SERVICES_NOTED = 1000

_NO_ID = bytes(8)

logger = logging.getLogger(__name__)


class Marker:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._blind_services: set[str] = set()
        checker.on_blind = self._note_missing_content

    def mark(self, payload: bytes, request: ExportTraceServiceRequest, now_ns: int) -> tuple[bytes, list[Span]]:
        """The payload with marks, and the new findings. `request` is the payload, parsed."""
        outline = Outline.FromString(payload)
        markers = [marker for marker in MARKERS if marker in payload]
        spans, places = [], []
        for resource_spans, outlined in zip(request.resource_spans, outline.resources, strict=True):
            resource = decode_attributes(resource_spans.resource.attributes)
            for scope_spans, scope_outline in zip(resource_spans.scope_spans, outlined.scopes, strict=True):
                scope, items = scope_spans.scope.name, scope_outline.items
                for index, (span, item) in enumerate(zip(scope_spans.spans, items, strict=True)):
                    if any(marker in item for marker in markers):
                        read = decode_span(span, resource, scope)
                    else:
                        parent = span.parent_span_id
                        read = Span(
                            span.trace_id,
                            span.span_id,
                            parent if parent != _NO_ID else b"",
                            span.name,
                            span.start_time_unix_nano,
                            span.end_time_unix_nano,
                            {},
                            resource,
                            scope,
                        )
                    if read.end_ns and len(read.trace_id) == 16 and len(read.span_id) == 8:
                        spans.append(read)
                        places.append((items, index))
        verdict = self._checker.check(spans, now_ns)
        for number, mark in verdict.marks:
            items, index = places[number]
            items[index] += _fragment(mark, spans[number])
        return (outline.SerializeToString() if verdict.marks else payload), verdict.findings

    def _note_missing_content(self, span: Span) -> None:
        service = one_line(str(span.resource.get(SERVICE_NAME, "unknown_service")), 100)
        if service not in self._blind_services and len(self._blind_services) < MAX_SERVICES_NOTED:
            self._blind_services.add(service)
            logger.warning(
                "%s sends no tool arguments or results, so its loops cannot be seen: %s", service, content_switch(span)
            )


def _fragment(mark: Mark, span: Span) -> bytes:
    """Protobuf merges messages that are put end to end, so these bytes add the mark and disturb nothing else."""
    attributes = {key: value for key, value in mark.attributes.items() if key not in span.attributes}
    fragment = trace_pb2.Span(attributes=encode_attributes(attributes), events=map(encode_event, mark.events))
    if mark.error is not None:
        fragment.status.MergeFrom(
            trace_pb2.Status(code=trace_pb2.Status.STATUS_CODE_ERROR, message=encodable(mark.error))
        )
    return fragment.SerializeToString()
