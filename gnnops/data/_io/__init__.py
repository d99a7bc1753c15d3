"""Bytes to text, numbers and arrays: what the readers need from files, within the limits on size."""
