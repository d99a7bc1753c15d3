"""Float64 answers for every operator, and the cases that `gnnops check` and the tests compare with them.

The answers follow the documented formulas and share no code with the operators or their gradient rules.
"""
