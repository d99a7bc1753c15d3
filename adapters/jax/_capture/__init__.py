"""A jaxpr as a front end of the compiler.

`_steps` lists its equations, `_messages` finds those that `_rules` has expressions for, `_kernels` decides which values
are stored, and `_program` runs it all.
"""
