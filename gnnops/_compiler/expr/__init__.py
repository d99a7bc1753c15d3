"""What an expression can hold. Each operation states its shape, its NumPy formula and its derivatives."""
