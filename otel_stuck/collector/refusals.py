"""Why a request is not taken, and how each protocol says so."""

from __future__ import annotations

from enum import Enum

# Python's exporter has 10 s for all its attempts, and drops a batch at once if asked to wait longer.
RETRY_SECONDS = 1


class Reason(Enum):
    """An HTTP status and the name of a gRPC status. In lower case, the member's name is a metric's label."""

    MALFORMED = 400, "INVALID_ARGUMENT"
    UNAUTHENTICATED = 401, "UNAUTHENTICATED"
    WRONG_PATH = 404, "UNIMPLEMENTED"
    WRONG_METHOD = 405, "UNIMPLEMENTED"
    TOO_LARGE = 413, "RESOURCE_EXHAUSTED"
    WRONG_TYPE = 415, "UNIMPLEMENTED"
    NO_ROOM = 503, "UNAVAILABLE"
    BUSY = 429, "UNAVAILABLE"
    LOOP = 508, "INTERNAL"

    def __init__(self, http_status: int, grpc_status: str) -> None:
        self.http_status = http_status
        self.grpc_status = grpc_status
        self.retryable = grpc_status == "UNAVAILABLE"


class Refusal(Exception):
    """The message goes to the client."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def too_large(limit: int) -> Refusal:
    return Refusal(Reason.TOO_LARGE, f"the request is over {limit:,} bytes (max_request_bytes); send smaller batches")
