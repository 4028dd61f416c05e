"""ASE, NumPyro, SciPy and SMT on the equation-of-state and derivative benchmarks."""

import time
from typing import Any

import numpy as np


def ase_loop(volumes: Any, energies: Any) -> dict[str, Any]:
    """Birch-Murnaghan on each curve, less its lowest energy so that ASE keeps its precision."""
    from ase.eos import EquationOfState

    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        fits = [
            EquationOfState(V, E - E.min(), eos="birchmurnaghan").fit(warn=False)
            for V, E in zip(volumes, energies, strict=True)
        ]
        seconds.append(time.perf_counter() - start)
    V0, _, B = np.array(fits).T
    return {"V0": V0, "B": B, "seconds": np.median(seconds)}


def numpyro_vinet(
    volumes: Any, energies: Any, centre: Any, factor: Any, noise: float, whiten: bool
) -> dict[str, Any]:
    """NUTS with a dense mass matrix, a chain on each of two cores, from the least-squares fit.

    The priors are the library's. The run is timed twice; the second needs no compiling.
    """
    import numpyro

    numpyro.set_host_device_count(2)
    numpyro.enable_x64()
    import jax
    import jax.numpy as jnp
    from numpyro import distributions, infer

    width = 100 * np.linalg.norm(factor, axis=1)

    def model() -> None:
        flat = distributions.ImproperUniform(distributions.constraints.real, (), (5,))
        z = numpyro.sample("z", flat)
        theta = numpyro.deterministic("theta", centre + factor @ z[:4] if whiten else z[:4])
        V0, E0, B, Bprime = theta
        t = 1.5 * (Bprime - 1) * (1 - (volumes / V0) ** (1 / 3))
        mean = E0 + 4 * B * V0 / (Bprime - 1) ** 2 * (1 - (1 - t) * jnp.exp(t))
        numpyro.factor("prior", -0.5 * jnp.sum(((theta - centre) / width) ** 2))
        numpyro.sample("E", distributions.Normal(mean, noise * jnp.exp(z[4])), obs=energies)

    def run(key: Any) -> Any:
        start = infer.init_to_value(values={"z": np.append(0 * centre if whiten else centre, 0)})
        kernel = infer.NUTS(model, dense_mass=True, init_strategy=start)
        chain = infer.MCMC(kernel, num_warmup=1000, num_samples=3200, progress_bar=False)
        chain.run(key)
        return chain.get_samples()["theta"]

    seconds, draws, both = [], [], jax.pmap(run)
    for seed in range(2):
        start = time.perf_counter()
        draws.append(np.asarray(both(jax.random.split(jax.random.PRNGKey(seed)))))
        seconds.append(time.perf_counter() - start)
    return {"draws": np.array(draws), "seconds": np.array(seconds)}


def smt_gekpls(
    X: Any, y: Any, gradients: Any, X_test: Any, bounds: Any, components: int, extra_points: int
) -> dict[str, Any]:
    """SMT's gradient-enhanced kriging."""
    from smt.design_space import DesignSpace
    from smt.surrogate_models import GEKPLS

    start = time.perf_counter()
    model = GEKPLS(
        design_space=DesignSpace(bounds),
        theta0=[1e-2] * components,
        n_comp=components,
        extra_points=extra_points,
        print_global=False,
    )
    model.set_training_values(X, y)
    for k in range(X.shape[1]):
        model.set_training_derivatives(X, gradients[:, k : k + 1], k)
    model.train()
    mean, variance = model.predict_values(X_test)[:, 0], model.predict_variances(X_test)[:, 0]
    return {"mean": mean, "std": np.sqrt(variance), "seconds": time.perf_counter() - start}
