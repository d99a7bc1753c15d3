"""A run: its loop, its files and its result, and predictions from its checkpoints."""
