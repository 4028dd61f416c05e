"""A campaign on an external program: the circuit simulator ngspice."""
