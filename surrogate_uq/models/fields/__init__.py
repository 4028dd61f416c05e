"""The parts of FieldSurrogate.

Axes: n runs, D input values, P output values, r output modes. Fields are flat, (n, D) or (n, P),
unless a name or a comment says that they are arranged on their grid.
"""
