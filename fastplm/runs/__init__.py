"""A finished run: its folder, its results, and its model at work."""
