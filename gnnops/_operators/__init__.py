"""The operators: what each takes and gives, its passes, its NumPy formula and its derivatives."""
