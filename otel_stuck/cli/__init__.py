"""The `otel-stuck` command."""
