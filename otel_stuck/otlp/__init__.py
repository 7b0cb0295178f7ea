"""OTLP on the wire and on disk."""
