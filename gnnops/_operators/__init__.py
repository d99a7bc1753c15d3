"""Operators: what each kernel takes and gives, what to save, and its derivatives. They know no framework."""
