"""A Pydantic AI agent whose subagent loops, on a scripted model. It knows nothing of otel-stuck.

It prints its trace id once it is stuck, and stays so until its standard input is closed.
"""

import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), schedule_delay_millis=50))
trace.set_tracer_provider(provider)
Agent.instrument_all()


def scripted(*calls):
    steps = iter(calls)

    def reply(messages, info):
        call = next(steps, None)
        return ModelResponse(parts=[ToolCallPart(*call) if call else TextPart("Done.")])

    return FunctionModel(reply)


researcher = Agent(scripted(*[("search", {"query": "release notes"})] * 3, ("hang", {})), name="researcher")
planner = Agent(scripted(("delegate", {"task": "Find the release notes."})), name="planner")


@researcher.tool_plain
def search(query: str) -> str:
    return "Nothing matches."


@researcher.tool_plain
def hang() -> str:
    print(f"{trace.get_current_span().get_span_context().trace_id:032x}", flush=True)
    return sys.stdin.read()


@planner.tool_plain
async def delegate(task: str) -> str:
    return (await researcher.run(task)).output


planner.run_sync("Write the announcement.")
