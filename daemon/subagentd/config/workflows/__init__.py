"""Workflow files: finding them, reading them, and what in them needs trust."""
