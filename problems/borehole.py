"""Water flow through a borehole between two aquifers: smooth, with eight unequal inputs."""

import numpy as np

from problems.problem import Array, Simulated, uniform


def borehole(X: Array) -> Array:
    """Return the flow in m³/year."""
    rw, r, Tu, Hu, Tl, Hl, L, Kw = X.T
    log_ratio = np.log(r / rw)
    resistance = log_ratio * (1 + Tu / Tl) + 2 * L * Tu / (rw**2 * Kw)
    return np.asarray(2 * np.pi * Tu * (Hu - Hl) / resistance)


BOREHOLE = Simulated(
    name="borehole",
    description="Water flow through a borehole between two aquifers, in m³/year.",
    inputs={
        "rw": uniform(0.05, 0.15),  # radius of the borehole, m
        "r": uniform(100, 50_000),  # radius of influence, m
        "Tu": uniform(63_070, 115_600),  # transmissivity of the upper aquifer, m²/year
        "Hu": uniform(990, 1110),  # head of the upper aquifer, m
        "Tl": uniform(63.1, 116),  # transmissivity of the lower aquifer, m²/year
        "Hl": uniform(700, 820),  # head of the lower aquifer, m
        "L": uniform(1120, 1680),  # length of the borehole, m
        "Kw": uniform(9855, 12_045),  # hydraulic conductivity of the borehole, m/year
    },
    outputs=("flow",),
    simulate=borehole,
    usual_runs=80,
    # By tensor-product Gauss-Legendre quadrature, which the tests repeat.
    reference={"mean": 77.651, "std": 45.595},
)
