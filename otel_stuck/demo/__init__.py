"""The first run: a real DeepAgents crew, on a scripted model so that it needs no key."""
