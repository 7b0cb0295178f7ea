"""OTLP/JSON to protobuf and back, driven by the messages' descriptors.

protobuf's own json_format does not fit: it reads hex ids as base64 without complaint, refuses a whole request for one
lone surrogate, and is several times slower.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_stuck.errors import InputError
from otel_stuck.text import encodable, one_line

M = TypeVar("M", bound=Message)
Convert = Callable[[Any], Any]

# Protobuf parsers refuse messages that are nested deeper, so a deeper one could never be forwarded.
MAX_DEPTH = 100

_ID_BYTES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
_64_BIT = (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64)


class NotOtlp(InputError, ValueError):
    """The JSON is not the OTLP message that it should be."""


def request_from_json(document: Any) -> ExportTraceServiceRequest:
    return message_from_json(document, ExportTraceServiceRequest)


def request_to_json(request: ExportTraceServiceRequest) -> dict[str, Any]:
    return message_to_json(request)


def message_from_json(document: Any, kind: type[M]) -> M:
    """Any OTLP message from parsed JSON. Unknown fields are ignored, as the specification asks."""
    fields = _fields_from_json(document, kind.DESCRIPTOR, 0)
    try:
        return kind(**fields)
    except (TypeError, ValueError) as error:
        raise NotOtlp(one_line(str(error), 200)) from None


def message_to_json(message: Message) -> dict[str, Any]:
    document = {}
    for field, value in message.ListFields():
        key, convert = _writer(field)
        document[key] = convert(value) if convert else value
    return document


def single_spans(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A JSON request as one request for each of its spans."""
    for resource_spans in _objects(document.get("resourceSpans")):
        for scope_spans in _objects(resource_spans.get("scopeSpans")):
            for span in _objects(scope_spans.get("spans")):
                yield {"resourceSpans": [resource_spans | {"scopeSpans": [scope_spans | {"spans": [span]}]}]}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _fields_from_json(document: Any, descriptor: Any, depth: int) -> dict[str, Any]:
    """The message as the nested keyword arguments of its constructor, which builds it in native code."""
    if not isinstance(document, dict):
        raise NotOtlp(f"{descriptor.name} must be an object, not {_shown(document)}")
    if depth >= MAX_DEPTH:
        raise NotOtlp(f"nested deeper than the limit of {MAX_DEPTH} messages")
    readers = _readers(descriptor)
    fields: dict[str, Any] = {}
    for key, value in document.items():
        if value is None or key not in readers:
            continue
        name, repeated, inner, convert = readers[key]
        if repeated and not isinstance(value, list):
            raise NotOtlp(f"{key} must be an array, not {_shown(value)}")
        if inner is None:
            try:
                fields[name] = [convert(item) for item in value] if repeated else convert(value)
            except (TypeError, ValueError, OverflowError):
                raise NotOtlp(f"{key} cannot be {_shown(value)}") from None
        elif repeated:
            fields[name] = [_fields_from_json(item, inner, depth + 1) for item in value]
        else:
            fields[name] = _fields_from_json(value, inner, depth + 1)
    return fields


@cache
def _readers(descriptor: Any) -> dict[str, tuple[str, bool, Any, Convert]]:
    # Files that went through protobuf's own tools may have the fields' snake_case names.
    return {
        key: (field.name, _is_repeated(field), field.message_type, _reader(field))
        for field in descriptor.fields
        for key in (field.name, field.json_name)
    }


def _reader(field: Any) -> Convert:
    if field.type == Field.TYPE_BYTES:
        return partial(_id, _ID_BYTES[field.name]) if field.name in _ID_BYTES else _bytes
    if field.enum_type:
        numbers = {value.name: value.number for value in field.enum_type.values}
        return lambda value: numbers[value] if value in numbers else _integer(value)
    by_type: dict[int, Convert] = {Field.TYPE_STRING: _text, Field.TYPE_BOOL: _switch, Field.TYPE_DOUBLE: float}
    return by_type.get(field.type, _integer)


@cache
def _writer(field: Any) -> tuple[str, Convert | None]:
    convert: Convert | None = None
    if field.message_type:
        convert = message_to_json
    elif field.type == Field.TYPE_BYTES:
        convert = bytes.hex if field.name in _ID_BYTES else _base64
    elif field.type == Field.TYPE_DOUBLE:
        convert = _finite
    elif field.cpp_type in _64_BIT:
        convert = str
    if _is_repeated(field):
        return field.json_name, (lambda values: list(map(convert, values))) if convert else list
    return field.json_name, convert


def _is_repeated(field: Any) -> bool:
    # protobuf 7 removed `label`, and protobuf 5 has nothing else.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def _id(size: int, value: Any) -> bytes:
    """Hex, as specified, or the base64 that protobuf's own tools write. The length tells them apart."""
    raw = bytes.fromhex(value) if len(value) == 2 * size else _bytes(value)
    if len(raw) not in (0, size) or (raw and len(value) != 2 * size and not value.endswith("=")):
        raise ValueError
    return raw


def _bytes(value: Any) -> bytes:
    return base64.b64decode(value + "=" * (-len(value) % 4), altchars="-_", validate=True)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return encodable(value)


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError
    return value


def _integer(value: Any) -> int:
    if isinstance(value, bool) or (isinstance(value, float) and not value.is_integer()):
        raise TypeError
    return int(value)


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _finite(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    return one_line(repr(value), 60)
