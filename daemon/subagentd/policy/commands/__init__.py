"""What a command line runs, and what the Bash rules say about that."""
