"""Workspaces whose commands run in a pod or a container. Only a run with an engine loads it."""
