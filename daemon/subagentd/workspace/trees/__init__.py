"""Making what a tree was given from the checkout work in that tree."""
