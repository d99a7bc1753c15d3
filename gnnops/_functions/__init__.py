"""The public functions: they check arguments, shape them for the operators, and shape the results back."""
