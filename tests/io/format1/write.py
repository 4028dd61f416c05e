"""Wrote the archives beside it. They are fixed: a later format adds a folder of its own."""

import dataclasses
import json
from pathlib import Path

import gpytorch
import numpy as np
from scipy import stats

import surrogate_uq as suq
from surrogate_uq.io.nodes import import_records
from surrogate_uq.records import RECORDS
from surrogate_uq.testing.contract import design, smooth

FOLDER = Path(__file__).parent
X, NEW = design(12), design(3, seed=1)
y = smooth(X)
fields = np.sin(
    np.linspace(0, 2, 6)[:, None] * X[:, None, :1] + np.linspace(0, 1, 4) * X[:, None, 1:]
)
quick = suq.ExactGP("rbf", hyperparameters="map")
kernel = gpytorch.kernels.MaternKernel(1.5) + gpytorch.kernels.LinearKernel()
line = suq.ParametricModel(lambda x, a, b: a * x[:, 0] + b * x[:, 1], {"a": 1.0, "b": 1.0})
models = {
    "exact": suq.ExactGP().fit(X, y),
    "exact_gpytorch": suq.ExactGP(kernel, hyperparameters="map").fit(X, y),
    "exact_varying_noise": suq.ExactGP("rbf", "varying", "map").fit(X, y),
    "sparse": suq.SparseGP(5, "rbf").fit(X, y),
    "deep_sampled": suq.DeepGP().fit(X, y),
    "deep_minibatch": suq.DeepGP(1, "minibatch", n_inducing=4).fit(X, y),
    "deep_collapsed": suq.DeepGP(1, "collapsed", n_inducing=4, n_starts=1).fit(X, y),
    "derivative": suq.DerivativeGP(hyperparameters="map").fit(X, y),
    "parametric": line.fit(X, y),
    "bounded": suq.BoundedOutput(quick).fit(X, y),
    "auto": suq.AutoSurrogate(candidates={"only": quick}).fit(X, y),
    "field": suq.FieldSurrogate(folds=2).fit(X, fields),
}
for name, model in models.items():
    posterior = model.posterior(NEW)
    expected = np.array([posterior.mean, posterior.std])
    suq.save({"model": model, "X": NEW, "expected": expected}, FOLDER / f"{name}.h5")

gplvm = suq.GPLVM(2, n_inducing=4, max_iter=30).fit(np.c_[X, y])
suq.save({"model": gplvm, "X": NEW, "expected": gplvm.inverse_transform(NEW)}, FOLDER / "gplvm.h5")
inputs, volumes = {"a": stats.uniform(), "b": stats.uniform()}, np.linspace(14, 18, 7)
results = {
    "propagation": suq.propagate(models["exact"], inputs, n=16, paths=4),
    "sobol": suq.sobol(models["exact"], inputs, n=16, paths=4),
    "eos": suq.eos.fit(volumes, 0.03 * (volumes - 16) ** 2 - 0.002 * (volumes - 16) ** 3),
}
suq.save(results, FOLDER / "results.h5")

import_records()
layout = {
    name: [field.name for field in dataclasses.fields(cls) if field.init]
    for name, cls in sorted(RECORDS.items())
    if dataclasses.is_dataclass(cls)
}
lines = [f"{json.dumps(name)}: {json.dumps(members)}" for name, members in layout.items()]
(FOLDER / "records.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
