"""The contract that every model keeps, and the description of the runs."""
