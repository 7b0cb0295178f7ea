"""Runs the engine over spans, and turns what it finds into finding spans and marks."""
