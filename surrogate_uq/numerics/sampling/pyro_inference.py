"""Pyro's NUTS and SVI on a log density that is close to standard normal.

Both yield ever longer runs as (chains, draws, dimensions), for the caller to judge. Pyro draws from
torch's global generator and keeps parameters globally; neither is left changed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.numerics.optimise.lbfgs import with_gradient
from surrogate_uq.numerics.random import normal

LogDensity = Callable[[Tensor], Tensor]  # (batch, dimensions) -> (batch,)
CHAINS = 4


@contextmanager
def _isolated(rng: np.random.Generator, like: Tensor) -> Iterator[None]:
    import pyro

    devices = [like.device.index] if like.is_cuda else []
    with torch.random.fork_rng(devices), pyro.get_param_store().scope(), torch.enable_grad():
        seed = int(rng.integers(2**62))
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[k] for k in devices),
        ):
            generator.manual_seed(seed)
        yield


def nuts(
    log_density: LogDensity, origin: Tensor, rng: np.random.Generator
) -> Iterator[tuple[Tensor, int]]:
    """Draws and the number of divergences. Each later run is twice as long, with smaller steps."""
    from pyro.infer import MCMC, NUTS

    for attempt in range(3):
        chains, divergences = [], 0
        for _ in range(CHAINS):
            kernel = NUTS(
                potential_fn=lambda at: -log_density(at["z"][None])[0],
                adapt_mass_matrix=attempt > 0,
                full_mass=True,
                target_accept_prob=1 - 0.2 / 3**attempt,
                max_tree_depth=7,
            )
            run = MCMC(
                kernel,
                num_samples=500 * 2**attempt,
                warmup_steps=300 if attempt else 60,
                initial_params={"z": 0.5 * normal(rng, origin.shape, origin)},
                disable_progbar=True,
            )
            with _isolated(rng, origin):
                run.run()
            chains.append(run.get_samples()["z"])
            divergences += len(run.diagnostics()["divergences"]["chain 0"])
        yield torch.stack(chains), divergences


def svi(
    log_density: LogDensity, origin: Tensor, rng: np.random.Generator, full_rank: bool
) -> Iterator[tuple[Tensor, int, float]]:
    """Draws from Gaussians fitted from scattered starts, their failures and their efficiency.

    A draw fails where it has no density. The efficiency is the share of a fit's draws that would
    count after importance weighting.

    The fits play the part of chains: they agree only once the optimisation has converged.
    Each later run continues the last for twice as many steps.
    """
    import pyro
    from pyro.distributions import MultivariateNormal, Normal
    from pyro.infer import SVI, Trace_ELBO
    from pyro.optim import ClippedAdam

    shape = (CHAINS, len(origin))
    state = {"loc": normal(rng, shape, origin), "log_scale": 0.3 * normal(rng, shape, origin)}
    if full_rank:
        state["shear"] = origin.new_zeros(*shape, len(origin))

    def gaussians() -> MultivariateNormal:
        at = {name: pyro.param(name, value) for name, value in state.items()}
        factor = torch.diag_embed(at["log_scale"].exp())
        factor = factor + at["shear"].tril(-1) if full_rank else factor
        return MultivariateNormal(at["loc"], scale_tril=factor, validate_args=False)

    def density(z: Tensor) -> Tensor:
        return log_density(z.flatten(0, -2)).reshape(z.shape[:-1])

    def model() -> None:
        with pyro.plate("fits", CHAINS):
            z = pyro.sample("z", Normal(origin, 1.0).to_event(1).mask(False))
            # A step needs only the gradient. Draws where the model is undefined add none to it.
            gradient = with_gradient(density)(z)[1].nan_to_num(0.0, 0.0, 0.0).clamp(-100, 100)
            pyro.factor("density", (z * gradient).sum(-1))

    def guide() -> None:
        with pyro.plate("fits", CHAINS):
            pyro.sample("z", gaussians())

    for attempt in range(4):
        steps = 120 * 2**attempt
        with _isolated(rng, origin):
            optimiser = ClippedAdam({"lr": 0.2, "lrd": 0.02 ** (1 / steps), "betas": (0.7, 0.95)})
            elbo = Trace_ELBO(64, max_plate_nesting=1, vectorize_particles=True)
            descent = SVI(model, guide, optimiser, elbo)
            for _ in range(steps):
                descent.step()
            state = {name: pyro.param(name).detach().clone() for name in state}
            with torch.no_grad():
                fitted = gaussians()
                z = fitted.sample((1000,))
                log_weights = (density(z) - fitted.log_prob(z)).mT
        sizes = 1 / log_weights.nan_to_num(-torch.inf).softmax(1).square().sum(1)
        failures = int((~log_weights.isfinite()).sum())
        yield z.transpose(0, 1), failures, float(sizes.median() / len(z))
