"""Digests that are equal when two calls, results or messages are the same in the rules' sense."""

from __future__ import annotations

import json
from hashlib import sha256
from typing import Any

from otel_stuck.content import as_text
from otel_stuck.detect.facts import Sample
from otel_stuck.detect.volatile import mask_volatile

_END_CHARS = 1024
_canonical = json.JSONEncoder(sort_keys=True, default=as_text, check_circular=False).encode


def digest(text: str) -> bytes:
    return sha256(text.encode("utf-8", "surrogatepass")).digest()


def structure_of(arguments: Any) -> Any:
    """Arguments come as a structure or as its JSON text."""
    if isinstance(arguments, str):
        try:
            return json.loads(arguments)
        except (ValueError, RecursionError):
            pass
    return arguments


def arguments_digest(arguments: Any) -> bytes:
    try:
        return digest(_canonical(arguments))
    except (TypeError, ValueError, RuntimeError):  # keys that cannot be sorted, or a cycle
        return digest(as_text(arguments))


def sample_of(text: str) -> Sample:
    """Of a long result only the lines at its two ends are kept: masking costs a hundred times what hashing does."""
    if len(text) <= 2 * _END_CHARS:
        return Sample(text)
    head, tail = _END_CHARS, len(text) - _END_CHARS
    # Cutting at a separator keeps the middle the same when a duration near an end gains a digit.
    separators = ("\n", "\\n", ",", " ")
    head = next((at for mark in separators if (at := text.rfind(mark, head // 4, head)) >= 0), head)
    tail = next((at for mark in separators if (at := text.find(mark, tail, -_END_CHARS // 4)) >= 0), tail)
    return Sample(text[:head] + text[tail:], digest(text[head:tail]))


def result_digest(sample: Sample) -> bytes:
    return sha256(sample.middle + sample.text.encode("utf-8", "surrogatepass")).digest()


def message_digest(text: str, numbers_aside_from: int) -> bytes:
    """A long message that differs only in its numbers, such as a turn counter, is the same message."""
    data = text.strip().encode("utf-8", "surrogatepass")
    return sha256(data.translate(None, b"0123456789") if len(text) >= numbers_aside_from else data).digest()


class _Seen:
    __slots__ = ("digest", "masked", "sample")

    def __init__(self, digest: bytes, sample: Sample) -> None:
        self.digest = digest
        self.sample = sample
        self.masked: Sample | None = None

    def unvarying(self) -> Sample:
        if self.masked is None:
            self.masked = Sample(mask_volatile(self.sample.text), self.sample.middle)
        return self.masked


class RecentResults:
    """Gives a result the digest of an earlier one of the same call that differs from it only in volatile parts.

    So nothing is masked until a call comes again with another result.
    """

    __slots__ = ("_by_call", "_size")
    _PER_CALL = 3

    def __init__(self, size: int) -> None:
        self._size = size
        self._by_call: dict[tuple[str, bytes], list[_Seen]] = {}

    def settle(self, tool: str, arguments: bytes, result: bytes, sample: Sample) -> bytes:
        earlier = self._by_call.pop((tool, arguments), [])
        self._by_call[tool, arguments] = earlier
        if len(self._by_call) > self._size:
            del self._by_call[next(iter(self._by_call))]
        new = _Seen(result, sample)
        for seen in earlier:
            if seen.digest == result or (seen.sample.middle == sample.middle and seen.unvarying() == new.unvarying()):
                return seen.digest
        earlier.insert(0, new)
        del earlier[self._PER_CALL :]
        return result
