"""Watches agents in this process: the event API, the LangGraph source on top of it, and `instrument()`."""
