"""Permission rules and hooks, from our settings and from Claude Code's."""
