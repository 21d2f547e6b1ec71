"""All that needs a person, and telling them when something new does."""
