"""Fixtures that start the real services, on free loopback ports."""

import json
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone

import pytest
import requests
import yaml

from tools.jaeger_ui import show_ui
from tools.native import NativeStack
from tools.parts import part
from tools.processes import Process, is_listening, wait_until


class Jaeger:
    """The Jaeger of a native stack: version 2 on badger, with the shipped config."""

    def __init__(self, stack):
        self.grpc_endpoint = stack.layout.url("jaeger", 4317)
        self.http_endpoint = stack.layout.url("jaeger", 4318)
        self.url = stack.layout.url("jaeger", 16686)

    def spans(self, trace_id):
        """What is stored of a trace now. The id is in hex."""
        return self._query(f"traces/{trace_id}")

    def search(self, service):
        """Every span of every trace in which `service` has one, whatever its date."""
        latest = datetime.now(timezone.utc) + timedelta(days=3650)
        return self._query(
            "traces",
            {
                "query.service_name": service,
                "query.start_time_min": "2000-01-01T00:00:00Z",
                "query.start_time_max": latest.strftime("%Y-%m-%dT%H:%M:%SZ"),
                "query.num_traces": 10_000,
            },
        )

    def wait_for_spans(self, trace_id, count, seconds=60):
        """The trace's spans, once there are at least `count`."""
        return wait_until(
            lambda: spans if len(spans := self.spans(trace_id)) >= count else None,
            seconds,
            f"{count} spans of trace {trace_id}",
        )

    def _query(self, path, parameters=None):
        from otel_stuck.otlp.convert import spans_of
        from otel_stuck.otlp.json_codec import request_from_json

        answer = requests.get(f"{self.url}/api/v3/{path}", params=parameters, timeout=120)
        if answer.status_code == 404:
            return []
        answer.raise_for_status()
        return list(spans_of(request_from_json(json.loads(answer.content)["result"])))


@pytest.fixture(scope="session")
def jaeger(tmp_path_factory):
    """One Jaeger for all tests, so use trace ids and service names of your own."""
    with NativeStack(tmp_path_factory.mktemp("jaeger")) as stack:
        stack.start("jaeger")
        yield Jaeger(stack)


@pytest.fixture(scope="session")
def jaeger_with_ui(tmp_path_factory):
    """A second Jaeger, which serves the real user interface."""
    with NativeStack(tmp_path_factory.mktemp("jaeger-ui")) as stack:
        stack.start("jaeger")
        show_ui(stack)
        yield Jaeger(stack)


@contextmanager
def stock_collector(config, folder, port):
    """The stock Collector on `config` (a dict), as a Process, once it listens on `port`.

    Count on the otlp receiver, batch, the otlp_grpc, otlp_http and load_balancing exporters, and file_storage.
    """
    # Its own metrics would take a fixed port.
    service = {"telemetry": {"metrics": {"level": "none"}}, **config["service"]}
    path = folder / f"otelcol-{port}.yaml"
    path.write_text(yaml.safe_dump({**config, "service": service}))
    with Process([part("otelcol"), "--config", path], path.with_suffix(".log")) as process:
        process.wait_for(lambda: is_listening(port), what="the stock Collector to start")
        yield process
