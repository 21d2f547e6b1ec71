"""Prompts saved as files, which `/NAME arguments` stands for."""
