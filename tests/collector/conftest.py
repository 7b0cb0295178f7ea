from contextlib import ExitStack

import pytest

from tests.support.collector import Collector
from tests.support.receiver import Receiver


@pytest.fixture
def upstream():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def start(tmp_path):
    """Starts collectors that share one queue. None may have printed a traceback by the end of the test."""
    with ExitStack() as running:

        def start_one(endpoint, **settings):
            collector = Collector(tmp_path, endpoint, **settings)
            running.callback(check_log, collector)
            running.callback(collector.kill)
            return collector

        yield start_one


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One collector and its upstream, for a module's tests that disturb neither."""
    with (
        Receiver() as receiver,
        Collector(tmp_path_factory.mktemp("collector"), receiver.http_endpoint, max_request_bytes=6 * 2**20) as running,
    ):
        yield running, receiver
    check_log(running)


@pytest.fixture
def hop(shared):
    """The shared collector, and its upstream with nothing in it yet."""
    collector, receiver = shared
    collector.drain()
    receiver.accepted.clear()
    return collector, receiver


def check_log(collector):
    print(collector.output)
    assert "Traceback" not in collector.output
