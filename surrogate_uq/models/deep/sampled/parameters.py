"""The hidden layers' parameters as one vector θ, with its prior."""

import math

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.covariance import MEAN_VARIANCE, CovarianceModel, Pullback
from surrogate_uq.kernels.low_rank import SmoothBasis
from surrogate_uq.models.deep.sampled.covariance import LayeredCovariance

_FAMILIES = ("rbf", "matern52")


class LayeredCovarianceModel(CovarianceModel):
    """Inputs are standardised. `parts` gives the named pieces of a batch of vectors."""

    def __init__(self, basis: SmoothBasis, layers: int, width: int) -> None:
        self.basis, self.width = basis, width
        self.inputs, self.units = d, units = len(basis.lengthscales), layers * width
        # name: (shape, prior mean, prior standard deviation)
        layout = {
            "offset": ((units, 1), 0.0, 1.0),
            "linear": ((units, d), 0.0, 1.0),
            "curved": ((units, len(basis) - d), 0.0, 1.0),
            "log_curvature": ((units, 1), -1.0, 1.5),
            "links": ((units, units * (layers > 1)), 0.0, 0.3),
            "log_softness": ((units, 1), -3.0, 2.0),
            "logit_power": ((units, 1), 0.0, 3.0),
            "amplitude": ((1, len(basis) + units), 0.0, 1.0),
            "log_amplitude": ((1, 1), -0.75, 0.75),
            "log_input_lengthscale": ((d,), math.log(2 * math.sqrt(d)), 1.75),
            "log_unit_lengthscale": ((2 * units,), 1.5, 2.0),
            "log_rough_ratio": ((1,), 0.0, 1.0),
            "log_rough_weight": ((1,), -1.0, 4.0),
        }
        self._shapes = {name: shape for name, (shape, _, _) in layout.items()}
        self._sizes = [math.prod(shape) for shape in self._shapes.values()]
        prior = np.repeat([entry[1:] for entry in layout.values()], self._sizes, axis=0)
        self.prior_mean, self.prior_std = basis.offset.new_tensor(prior).unbind(1)
        self._features: tuple[Tensor, Tensor] | None = None

    def parts(self, vectors: Tensor) -> dict[str, Tensor]:
        """Views of the named pieces of θ, which is the start of each of the (S, ·) vectors."""
        pieces = vectors[:, : sum(self._sizes)].split(self._sizes, 1)
        named = zip(self._shapes.items(), pieces, strict=True)
        return {name: piece.view(len(vectors), *shape) for (name, shape), piece in named}

    def covariance(self, theta: Tensor) -> LayeredCovariance:
        part = self.parts(theta)
        log_smooth = torch.cat([part["log_input_lengthscale"], part["log_unit_lengthscale"]], 1)
        log_lengthscales = torch.stack([log_smooth, log_smooth + part["log_rough_ratio"]], 1)
        rough = part["log_rough_weight"]
        return LayeredCovariance(
            self.basis,
            _FAMILIES,
            self.width,
            unit_weights=torch.cat(
                [part["linear"], part["curved"] * part["log_curvature"].exp()], 2
            ),
            unit_offsets=part["offset"],
            unit_links=part["links"],
            softness=part["log_softness"].exp(),
            power=part["logit_power"].sigmoid(),
            amplitude_weights=part["amplitude"] * part["log_amplitude"].exp(),
            lengthscales=log_lengthscales.exp()[:, :, None],
            weights=torch.cat([-rough, rough], 1).sigmoid(),
        )

    def starts(self, rng: np.random.Generator) -> Tensor:
        return self.prior_mean[None]

    def gram(self, theta: Tensor, x: Tensor) -> tuple[Tensor, Pullback]:
        """The n x n algebra by hand, and the hidden layers by autograd."""
        if self._features is None or self._features[0] is not x:
            self._features = x, self.basis(x)
        with torch.enable_grad():
            leaf = theta.detach().requires_grad_()
            kernel = self.covariance(leaf)
            z, amplitude = kernel.embed(x, self._features[1])
        with torch.no_grad():
            plain, to_terms = kernel.terms.gram(z)
            scale = amplitude * amplitude.mT

        def pullback(back: Tensor) -> Tensor:
            with torch.no_grad():
                by_amplitude = 2 * plain.mul_(back) @ amplitude
                by_z, by_w = to_terms(back.mul_(scale))
            outputs = [z, kernel.weights, amplitude]
            return torch.autograd.grad(outputs, leaf, [by_z, by_w, by_amplitude])[0]

        return (plain * scale).add_(MEAN_VARIANCE), pullback
