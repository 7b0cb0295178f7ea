"""Trace requests whose text may not be valid UTF-8.

Go's exporters send such text and Go's receivers take it, while Python's protobuf refuses the whole request.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def _copy_with_bytes(file: Any, pool: Any) -> None:
    for dependency in file.dependencies:
        _copy_with_bytes(dependency, pool)
    copy = FileDescriptorProto.FromString(file.serialized_pb)
    messages = list(copy.message_type)
    for message in messages:
        messages += message.nested_type
        for field in message.field:
            if field.type == FieldDescriptorProto.TYPE_STRING:
                field.type = FieldDescriptorProto.TYPE_BYTES
    pool.Add(copy)


def _raw_class() -> Any:
    pool, descriptor = descriptor_pool.DescriptorPool(), ExportTraceServiceRequest.DESCRIPTOR
    _copy_with_bytes(descriptor.file, pool)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(descriptor.full_name))


# ExportTraceServiceRequest, with bytes wherever that has text.
RawRequest = _raw_class()


def read_request(payload: bytes) -> ExportTraceServiceRequest:
    """The request to read, not to forward: bad bytes in its text are spelled out. Raises DecodeError."""
    try:
        return ExportTraceServiceRequest.FromString(payload)
    except DecodeError:
        raw = RawRequest.FromString(payload)
        _mend(raw, ExportTraceServiceRequest.DESCRIPTOR)
        return ExportTraceServiceRequest.FromString(raw.SerializeToString())


def _mend(raw: Any, descriptor: Any) -> None:
    for raw_field, value in raw.ListFields():
        field = descriptor.fields_by_number[raw_field.number]
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                _mend(inner, field.message_type)
        elif field.type == field.TYPE_STRING and isinstance(value, bytes):
            setattr(raw, field.name, _mended(value))
        elif field.type == field.TYPE_STRING:
            value[:] = [_mended(text) for text in value]


def _mended(text: bytes) -> bytes:
    return text.decode(errors="backslashreplace").encode()
