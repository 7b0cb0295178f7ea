"""One model of a session, read from spans, and its renderings."""
