"""The `actionfuse` command: arguments and printing only."""
