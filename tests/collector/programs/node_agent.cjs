// A looping agent, traced with OpenTelemetry's JavaScript SDK. Its argument names the exporter; it prints its trace id.
const { context, trace } = require("@opentelemetry/api");
const { TracerProvider, BatchSpanProcessor } = require("@opentelemetry/sdk-trace");
const { OTLPTraceExporter } = require(`@opentelemetry/exporter-trace-otlp-${process.argv[2]}`);

const exporter = new OTLPTraceExporter();
const provider = new TracerProvider({ spanProcessors: [new BatchSpanProcessor({ exporter })] });
const tracer = provider.getTracer("agent");

async function main() {
  const agent = tracer.startSpan("invoke_agent shopper", {
    attributes: { "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "shopper" },
  });
  for (const step of [1, 2, 3]) {
    const attributes = {
      "gen_ai.operation.name": "execute_tool",
      "gen_ai.tool.name": "find_product",
      "gen_ai.tool.call.id": `call_${step}`,
      "gen_ai.tool.call.arguments": JSON.stringify({ name: "teapot" }),
      // Cut inside an emoji, as JavaScript's slice does.
      "gen_ai.tool.call.result": "Sold out 😢".slice(0, -1),
    };
    tracer.startSpan("execute_tool find_product", { attributes }, trace.setSpan(context.active(), agent)).end();
    await provider.forceFlush();
    await new Promise((resume) => setTimeout(resume, 5));
  }
  agent.end();
  await provider.shutdown();
  console.log(agent.spanContext().traceId);
}

main();
