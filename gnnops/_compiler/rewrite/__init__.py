"""Rewrites: expressions of equal value that cost less. Each says why it keeps the accuracy of what it replaces."""
