"""A model's account of a session, written on request."""
