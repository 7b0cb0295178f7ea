"""Reads a model call's history and its reply: what is new, what was answered, and which calls were asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from otel_stuck.detect.facts import Request, Speaker
from otel_stuck.dialects.parts import CALL, MEDIA, REASONING, RESULT, TEXT, parts_of
from otel_stuck.dialects.readings import Said
from otel_stuck.dialects.values import as_object, content, parsed

Message = Mapping[str, Any]

# smolagents files its own replies under "tool-call".
_REPLY_ROLES = ("assistant", "model", "ai", "tool-call")
_USER_ROLES = ("user", "human")
_SYSTEM_ROLES = ("system", "developer")
_OPENING_ROLES = _USER_ROLES + _SYSTEM_ROLES
_SPEAKERS = {speaker.value: speaker for speaker in Speaker}
_REPLY_STARTS = ('{"role":"assistant"', '{"role": "assistant"')
_SHORT_HISTORY = 1500


class Reply(NamedTuple):
    text: str | None = None
    reasoning: str | None = None
    requests: Sequence[Request] | None = None
    finish_reason: Any = None


NO_REPLY = Reply()


def messages_in(value: Any) -> list[Message]:
    """The messages of an attribute: an array or a single one, as a structure or as JSON text."""
    value = parsed(value)
    if isinstance(value, list | tuple):
        return [message if type(message) is dict else as_object(message) for message in value]
    return [value] if isinstance(value, Mapping) else []


def last_messages_in(history: Any) -> list[Message]:
    """At least the messages from the last reply on. A history grows with every step, so only its tail is parsed."""
    if isinstance(history, str) and len(history) > _SHORT_HISTORY:
        compact = '"role":"' in history[:200]
        start = history.rfind(_REPLY_STARTS[0 if compact else 1])
        # Inside a string the quotes would be escaped, and inside a nested value the brackets would not balance.
        if start > 0 and (tail := messages_in("[" + history[start:])):
            return tail
    return messages_in(history)


def new_input(history: Sequence[Message]) -> list[Said]:
    """What was said to the agent since its last reply."""
    start = len(history)
    while start and history[start - 1].get("role") not in _REPLY_ROLES:
        start -= 1
    said = []
    for message in history[start:]:
        role = message.get("role")
        # Before the first reply, a system message is the agent's instructions and not a reminder.
        if role in _USER_ROLES or (start and role in _SYSTEM_ROLES):
            said += _said(message, speaker_of(message.get("source")) if role in _USER_ROLES else Speaker.HARNESS)
    return said


def is_opening(history: Sequence[Message]) -> bool:
    """Whether this is a whole prompt with no earlier reply in it."""
    return bool(history) and all(message.get("role") in _OPENING_ROLES for message in history)


def speaker_of(source: Any) -> Speaker | None:
    """Only our own spans say who spoke."""
    return _SPEAKERS.get(source) if isinstance(source, str) else None


def reply_in(messages: Sequence[Message]) -> Reply:
    if not messages:
        return NO_REPLY
    texts: list[str] = []
    thoughts: list[str] = []
    requests = []
    hidden = False
    for message in messages:
        for kind, value in parts_of(message):
            if kind == CALL:
                requests.append(value)
            elif kind == TEXT and value is None:
                hidden = True
            elif kind <= REASONING and value:
                (texts if kind == TEXT else thoughts).append(value)
    text = "\n".join(texts) or None
    # A reply that is hidden, or that writes its call as ReAct text, may well have asked for one.
    unknown = not requests and (hidden or (text is not None and "Action Input:" in text))
    return Reply(text, "\n".join(thoughts) or None, None if unknown else requests, messages[-1].get("finish_reason"))


def task_in(value: Any) -> str | None:
    """What an agent was asked: the last thing said in its input, or the input itself if that is plain text."""
    history = last_messages_in(value)
    said = new_input(history)
    return said[-1].text if said else None if history else content(value)


def answer_in(value: Any) -> str | None:
    """What an agent handed back: its last reply, or the output itself if that is plain text."""
    messages = last_messages_in(value)
    replies = [message for message in messages if message.get("role") in _REPLY_ROLES]
    return reply_in(replies[-1:]).text if replies else content(value)


def _said(message: Message, speaker: Speaker | None) -> list[Said]:
    texts = []
    has_media = has_result = False
    for kind, value in parts_of(message):
        if kind == TEXT:
            texts.append(value)
        elif kind == MEDIA:
            has_media = True
        elif kind == RESULT:
            has_result = True
    if not texts:
        # A picture beside a tool's result is part of that result.
        return [Said(None, speaker)] if has_media and not has_result else []
    text = "\n".join(filter(None, texts))
    # Agents that call tools in ReAct text get the results back under the user's role.
    if text.startswith("Observation:") or "\nObservation:" in text:
        return []
    return [Said(text or None, speaker)]
