"""What a system prompt takes from disk: instruction files, skills and memory."""
