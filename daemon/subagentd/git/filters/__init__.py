"""Git LFS, and the clean and smudge filters that the user configured. All of it blocks."""
