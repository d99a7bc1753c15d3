"""Turns a case of each kind of work into its contenders."""
