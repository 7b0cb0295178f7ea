"""Streams the JSON documents of a file: one a line, pretty-printed, or both. A bad one costs only itself."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from otel_stuck.errors import InputError
from otel_stuck.files.text import OnProblem, read_lines, size_in_words

MAX_DOCUMENT_BYTES = 128 * 2**20
MAX_DEPTH = 200
MAX_BAD_IN_A_ROW = 1000

_TOLD_IN_A_ROW = 10
_DECODER = json.JSONDecoder()
# Besides white space: the commas of an array with one element a line, the record separator of RFC 7464, and the
# zeros that a power cut leaves.
_BETWEEN = re.compile("[ \t\n,\x1e\0\ufeff]*")
_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"


class Document(NamedTuple):
    line: int  # where it begins, from 1
    value: Any


class _Bad(Exception):
    """The message continues "line N ..."."""


def read_documents(
    path: Path, on_problem: OnProblem, on_progress: Callable[[int], None] | None = None
) -> Iterator[Document]:
    """The objects and arrays at the top of the file. `on_progress` gets the characters read since its last call."""
    lines = _Lines(path, on_problem, on_progress)
    bad_in_a_row = 0
    in_bad_document = False
    while line := lines.take():
        number = lines.number
        # The inside of a broken pretty-printed document must not be taken for documents.
        if _BETWEEN.fullmatch(line) or (in_bad_document and line[0] in ' \t"]}'):
            continue
        try:
            value = _first_value(line, lines)
        except _Bad as bad:
            in_bad_document = lines.looked_ahead
            bad_in_a_row += 1
            if bad_in_a_row <= _TOLD_IN_A_ROW:
                more = "; bad lines right after it are skipped too" if bad_in_a_row == _TOLD_IN_A_ROW else ""
                on_problem(f"{path}: line {number} {bad}{more}")
            if bad_in_a_row == MAX_BAD_IN_A_ROW or lines.wasted > 2 * MAX_DOCUMENT_BYTES:
                raise InputError(f"{path}: stopped at line {number}, after {bad_in_a_row} bad lines in a row") from None
        else:
            bad_in_a_row, in_bad_document = 0, False
            yield Document(number, value)


class _Lines:
    """Numbered lines that can be put back."""

    def __init__(self, path: Path, on_problem: OnProblem, on_progress: Callable[[int], None] | None) -> None:
        self._lines = read_lines(path, MAX_DOCUMENT_BYTES, on_problem)
        self._on_progress = on_progress
        self._back: deque[str] = deque()
        self.path = path
        self.number = 0
        self.wasted = 0  # characters that were parsed in vain, and will be again

    @property
    def looked_ahead(self) -> bool:
        return bool(self._back)

    def take(self) -> str:
        """The next line, or "" at the end."""
        if self._back:
            line = self._back.popleft()
        else:
            line = next(self._lines, "")
            if self._on_progress:
                self._on_progress(len(line))
        self.number += bool(line)
        return line

    def take_at_least(self, size: int) -> str:
        taken = []
        while size > 0 and (line := self.take()):
            taken.append(line)
            size -= len(line)
        return "".join(taken)

    def put_back(self, text: str) -> None:
        # str.splitlines would also split at characters that JSON allows inside strings.
        lines = re.findall("[^\n]*\n|[^\n]+", text)
        self._back.extendleft(reversed(lines))
        self.number -= len(lines)


def _first_value(line: str, lines: _Lines) -> Any:
    """The document that begins on this line. What follows it, or follows this line if it is bad, is put back."""
    start = len(line) - len(line.lstrip(" \t,\x1e\0\ufeff"))
    if line[start] not in "{[":
        raise _Bad("is not a JSON object or array")
    text, first = line, lines.number
    try:
        # Doubling keeps the parsing of a long pretty-printed document linear.
        while (parsed := _parse(text, start, first)) is None:
            if len(text) > MAX_DOCUMENT_BYTES:
                limit = size_in_words(MAX_DOCUMENT_BYTES)
                raise InputError(f"{lines.path}: line {first} begins a document larger than the limit of {limit}")
            more = lines.take_at_least(min(len(text), MAX_DOCUMENT_BYTES + 1 - len(text)))
            if not more:
                raise _Bad("begins a document that is cut short")
            text += more
    except _Bad:
        lines.put_back(text[len(line) :])
        lines.wasted += len(text) - len(line)
        raise
    value, end = parsed
    lines.put_back(text[end:])
    if _too_deep(value):
        raise _Bad(_TOO_DEEP)
    return value


def _parse(text: str, start: int, first_line: int) -> tuple[Any, int] | None:
    """The value and where it ends; None if the text stops before it does."""
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        if error.pos >= len(text) or error.msg.startswith("Unterminated string"):
            return None
        where = f"column {error.colno}"
        if error.lineno > 1:
            where = f"line {first_line + error.lineno - 1}, {where}"
        raise _Bad(f"is not valid JSON ({error.msg.removesuffix(' at').lower()} at {where})") from None
    except RecursionError:
        raise _Bad(_TOO_DEEP) from None
    except ValueError:
        raise _Bad("holds a number with too many digits") from None


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) is dict or type(inner) is list
        ]
        if not level:
            return False
    return True
