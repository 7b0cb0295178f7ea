"""The engine and its rules: facts in, findings out. It has no I/O and no clock, and knows nothing of OpenTelemetry."""
