"""The recordings in tests/data/otlp: real frameworks on a scripted model, with prompts and tool descriptions cut out.

Each is named INSTRUMENTATION.SCENARIO, and holds its export requests in the order of arrival.
"""

from pathlib import Path

import pytest

from otel_stuck.files.json_documents import read_documents
from otel_stuck.otlp.convert import spans_of
from otel_stuck.otlp.json_codec import request_from_json

FOLDER = Path(__file__).parent.parent / "data" / "otlp"
NAMES = sorted(path.name.removesuffix(".jsonl.gz") for path in FOLDER.glob("*.jsonl.gz"))


def path_of(name):
    return FOLDER / f"{name}.jsonl.gz"


def documents_of(name):
    return [document.value for document in read_documents(path_of(name), pytest.fail)]


def batches_of(name):
    return [list(spans_of(request_from_json(document))) for document in documents_of(name)]


def spans_in(name):
    return [span for batch in batches_of(name) for span in batch]
