"""One module per command. Each parses options, calls a workflow and prints its result."""
