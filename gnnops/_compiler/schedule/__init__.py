"""Splits expressions into a plan of operators and library calls, and runs it."""
