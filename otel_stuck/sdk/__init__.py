"""The engine's shells for the OpenTelemetry SDK: a span processor and an exporter."""
