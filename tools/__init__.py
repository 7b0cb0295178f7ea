"""Development tools: they get the real services and run the stack. None of this is in the wheel."""
