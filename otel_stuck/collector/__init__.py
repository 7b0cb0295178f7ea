"""An OTLP hop that marks what passes through it."""
