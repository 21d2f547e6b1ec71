"""From agents' branches to a branch of the person's. All of it blocks."""
