"""Sources turn what agents did into spans. They know no rules."""
