"""Runs contenders in a worker process, and measures their time and memory on a device."""
