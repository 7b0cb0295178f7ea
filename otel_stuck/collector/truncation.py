"""Cuts the values of a trace request that are too large for the upstream's storage, and says which in the request."""

from __future__ import annotations

from typing import Any

from otel_stuck.collector.raw import RawRequest
from otel_stuck.conventions import TRUNCATED
from otel_stuck.otlp.batches_outline import Outline

_ELLIPSIS = "…".encode()
# What protobuf adds around one element of an array or a map, at most.
_FRAME_BYTES = 12
_MAX_NAMES = 32


def truncate(payload: bytes, limit: int) -> tuple[bytes, int]:
    """The request with no value over `limit` bytes, and how many were cut."""
    if len(payload) <= limit or _largest_part(payload) <= limit:
        return payload, 0
    request, cuts = RawRequest.FromString(payload), 0
    for resource_spans in request.resource_spans:
        resource = resource_spans.resource
        cuts += _note(resource, _cut_attributes(resource.attributes, limit), limit)
        for scope_spans in resource_spans.scope_spans:
            scope = scope_spans.scope
            names = _cut_fields(scope, limit, "name", "version") + _cut_attributes(scope.attributes, limit)
            cuts += _note(scope, names, limit)
            for span in scope_spans.spans:
                if span.ByteSize() > limit:
                    cuts += _note(span, _cut_span(span, limit), limit)
    return (request.SerializeToString() if cuts else payload), cuts


def _largest_part(payload: bytes) -> int:
    largest = 0
    for resource in Outline.FromString(payload).resources:
        for scope in resource.scopes:
            largest = max(largest, 0, *map(len, resource.head), *map(len, scope.head), *map(len, scope.items))
    return largest


def _cut_span(span: Any, limit: int) -> list[bytes]:
    names = _cut_fields(span, limit, "name", "trace_state") + _cut_attributes(span.attributes, limit)
    names += [b"status." + name for name in _cut_fields(span.status, limit, "message")]
    for event in span.events:
        inside = _cut_fields(event, limit, "name") + _cut_attributes(event.attributes, limit)
        names += [b"event." + name for name in inside]
    for link in span.links:
        names += [b"link." + name for name in _cut_attributes(link.attributes, limit)]
    return names


def _cut_fields(message: Any, limit: int, *fields: str) -> list[bytes]:
    return [field.encode() for field in fields if _cut_text(message, field, limit)]


def _cut_attributes(attributes: Any, limit: int) -> list[bytes]:
    return [pair.key for pair in attributes if _cut_text(pair, "key", limit) | _cut_value(pair.value, limit)]


def _cut_text(message: Any, field: str, limit: int) -> bool:
    text = getattr(message, field)
    if len(text) <= limit:
        return False
    end = max(limit - len(_ELLIPSIS), 0)
    while end and text[end] & 0xC0 == 0x80:  # inside a character
        end -= 1
    setattr(message, field, text[:end] + _ELLIPSIS)
    return True


def _cut_value(value: Any, limit: int) -> bool:
    kind = value.WhichOneof("value")
    if kind == "string_value":
        return _cut_text(value, kind, limit)
    if kind == "bytes_value" and len(value.bytes_value) > limit:
        value.bytes_value = value.bytes_value[:limit]
        return True
    if kind in ("array_value", "kvlist_value") and getattr(value, kind).ByteSize() > limit:
        _cut_elements(getattr(value, kind).values, limit, keyed=kind == "kvlist_value")
        return True
    return False


def _cut_elements(elements: Any, room: int, keyed: bool) -> None:
    """Jaeger stores an array or a map as one text, so the limit is for the whole. Its first elements stay."""
    for index, element in enumerate(elements):
        size = element.ByteSize() + _FRAME_BYTES
        if size > room:
            room -= 2 * _FRAME_BYTES + (len(element.key) if keyed else 0)
            fits = room > len(_ELLIPSIS) and _cut_value(element.value if keyed else element, room)
            del elements[index + fits :]
            return
        room -= size


def _note(holder: Any, names: list[bytes], limit: int) -> int:
    if names:
        key = TRUNCATED.encode()
        note = next((pair for pair in holder.attributes if pair.key == key), None) or holder.attributes.add(key=key)
        for name in list(dict.fromkeys(names))[:_MAX_NAMES]:
            note.value.array_value.values.add(string_value=name)
        _cut_value(note.value, limit)
    return len(names)
