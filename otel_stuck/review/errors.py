"""The one error of this package."""

from otel_stuck.errors import StuckError


class ReviewError(StuckError):
    """No review was written. One that was stored earlier is still there."""
