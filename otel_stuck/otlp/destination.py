"""Where OTLP is sent, and how the standard `OTEL_EXPORTER_OTLP_*` variables say so."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from otel_stuck.errors import SettingsError

GRPC = "grpc"
HTTP_PROTOBUF = "http/protobuf"
HTTP_JSON = "http/json"
PROTOCOLS = (GRPC, HTTP_PROTOBUF, HTTP_JSON)
COMPRESSIONS = ("none", "gzip", "deflate")

_HEADER_NAME = re.compile(r"[0-9a-zA-Z_.-]+")
_LONGEST_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Destination:
    """An OTLP receiver. With no `protocol`, the endpoint tells it, or else the client finds out by trying."""

    endpoint: str = field(repr=False)
    protocol: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    compression: str = "none"
    timeout: float = 10.0
    # The endpoint is the whole URL for traces, to which HTTP adds no /v1/traces.
    exact: bool = False

    def __post_init__(self) -> None:
        _check_endpoint(self.endpoint)
        _check_choice("protocol", self.protocol or GRPC, PROTOCOLS)
        _check_choice("compression", self.compression, COMPRESSIONS)
        for name, value in self.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise SettingsError("an OTLP header must be name=value, in printable ASCII and with a plain name")
        for path in (self.ca_file, self.cert_file, self.key_file):
            if path and not (path.is_file() and os.access(path, os.R_OK)):
                raise SettingsError(f"cannot read the TLS file {path}")
        if self.key_file and not self.cert_file:
            raise SettingsError("an OTLP client key needs its client certificate")

    @classmethod
    def from_environment(cls) -> Destination | None:
        """None when no endpoint is set. A variable for traces wins over the general one."""
        endpoint = _variable("ENDPOINT")
        if not endpoint:
            return None
        protocol = _variable("PROTOCOL").lower() or None
        if "://" not in endpoint:
            # OpenTelemetry reads a bare host:port as gRPC, over TLS unless told otherwise.
            plain = _variable("INSECURE").lower() == "true" or protocol not in (None, GRPC)
            endpoint, protocol = ("http://" if plain else "https://") + endpoint, protocol or GRPC
        return cls(
            endpoint,
            protocol,
            headers=_parse_headers(_variable("HEADERS")),
            ca_file=_file("CERTIFICATE"),
            cert_file=_file("CLIENT_CERTIFICATE"),
            key_file=_file("CLIENT_KEY"),
            compression=_variable("COMPRESSION").lower() or "none",
            timeout=_parse_timeout(_variable("TIMEOUT") or "10"),
            exact=bool(os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip()),
        )

    def __str__(self) -> str:
        """The endpoint without a password or query, either of which may be a secret."""
        return f"{self._parts.scheme}://{self._parts.netloc.rpartition('@')[2]}{self._parts.path.rstrip('/')}"

    @property
    def host(self) -> str:
        return self._parts.hostname or ""

    @property
    def port(self) -> int:
        return self._parts.port or (443 if self.secure else 80)

    @property
    def secure(self) -> bool:
        return self._parts.scheme == "https"

    @property
    def protocols(self) -> tuple[str, ...]:
        """The protocols worth trying, in order."""
        if self.protocol:
            return (self.protocol,)
        if self.port == 4318 or self._parts.path.strip("/"):
            return (HTTP_PROTOBUF,)
        return (GRPC, HTTP_PROTOBUF) if self.port == 4317 else (HTTP_PROTOBUF, GRPC)

    def url(self, signal: str = "traces") -> str:
        """Where HTTP posts that signal."""
        if self.exact and signal == "traces":
            return self.endpoint
        base = self._parts.path.rstrip("/").removesuffix("/v1/traces")
        return self._parts._replace(path=f"{base}/v1/{signal}").geturl()

    @property
    def _parts(self) -> SplitResult:
        return urlsplit(self.endpoint)


def _check_endpoint(endpoint: str) -> None:
    try:
        parts = urlsplit(endpoint)
        fits = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(endpoint.split()) == 1
    except ValueError:
        fits = False
    if not fits:
        shown = endpoint.rpartition("@")[2].partition("?")[0]
        raise SettingsError(f"the OTLP endpoint must be a URL such as http://localhost:4318, got {shown!r}")


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise SettingsError(f"the OTLP {what} must be one of {', '.join(choices)}, got {value!r}")


def _variable(name: str) -> str:
    for_traces, general = (os.environ.get(f"OTEL_EXPORTER_OTLP_{part}{name}", "").strip() for part in ("TRACES_", ""))
    return for_traces or general


def _file(name: str) -> Path | None:
    return Path(_variable(name)).expanduser() if _variable(name) else None


def _parse_headers(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise SettingsError("OTEL_EXPORTER_OTLP_HEADERS must be name=value pairs with commas between them")
    return {unquote(name).strip().lower(): unquote(value).strip() for name, _, value in pairs}


def _parse_timeout(text: str) -> float:
    """The specification says milliseconds and Python's exporters read seconds, so people write both."""
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text):
        raise SettingsError(f"OTEL_EXPORTER_OTLP_TIMEOUT must be a number, got {text!r}")
    number = float(text) or _LONGEST_TIMEOUT_SECONDS  # 0 means no limit
    return number / 1000 if number > _LONGEST_TIMEOUT_SECONDS else number
