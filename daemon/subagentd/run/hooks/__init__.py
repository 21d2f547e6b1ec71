"""Running command hooks, with the input and output that Claude Code gives them."""
