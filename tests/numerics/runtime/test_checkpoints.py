"""A fit that is killed goes on from its checkpoint to exactly the result of an unbroken one."""

import itertools
import os
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from sklearn.base import clone

import surrogate_uq as suq
from problems.manifolds import curved_sheet
from surrogate_uq.models.deep.minibatch import inference as minibatch
from surrogate_uq.models.sparse import training as sparse
from surrogate_uq.numerics.runtime import checkpoint
from surrogate_uq.numerics.runtime.checkpoint import DiskCheckpoint
from tests.numerics.runtime.launch import outcomes, part, results, runs

X, y = runs(60)
SHEET = curved_sheet(60, 5)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
MODELS = {
    "sparse": suq.SparseGP(5, "rbf"),
    "sparse minibatch": suq.SparseGP(5, "rbf", "minibatch"),
    "deep": suq.DeepGP(1, n_inducing=5, n_starts=2, max_iter=9),
    "deep cg": suq.DeepGP(1, n_inducing=5, n_starts=1, max_iter=6, optimizer="cg"),
    "deep minibatch": suq.DeepGP(1, "minibatch", n_inducing=4),
    "latent": suq.GPLVM(3, n_inducing=6, max_iter=12),
}


def fitted(name, own=slice(None), device="cpu", **options):
    """Numbers that depend on the fit and on the generator's state after it."""
    model = clone(MODELS[name]).set_params(device=device)
    if name == "latent":
        values = [model.fit(SHEET[own], **options).embedding_, model.encode(SHEET)]
    else:
        outputs = np.c_[y, y**2] if name == "sparse" else y
        values = list(model.fit(X[own], outputs[own], **options).predict(X, return_std=True))
    values += [estimate.draws for estimate in model.hyperparameters_.values()]
    return np.concatenate([np.ravel(each) for each in values])


class Interrupted(BaseException):
    pass


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_a_fit_broken_again_and_again_repeats_no_step(name, device, tmp_path, monkeypatch):
    monkeypatch.setattr(sparse, "_PART_ROWS", 20)
    keep, steps, breaks = DiskCheckpoint.keep, itertools.count(1), ()

    def breaking(self, stage):
        keep(self, stage)
        if next(steps) in breaks:
            self._write()
            raise Interrupted

    monkeypatch.setattr(DiskCheckpoint, "keep", breaking)
    expected = fitted(name, device=device, checkpoint=tmp_path / "unbroken")
    total, steps = next(steps) - 1, itertools.count(1)
    breaks = {1 + total // 8, total // 2, total - 3, total} - {-1, 0}
    for _ in breaks:
        with pytest.raises(Interrupted):
            fitted(name, device=device, checkpoint=tmp_path / "broken")
    found = fitted(name, device=device, checkpoint=tmp_path / "broken")
    assert next(steps) - 1 == total
    np.testing.assert_allclose(found, expected, rtol=0, atol=0 if device == "cpu" else 1e-3)
    assert len(list((tmp_path / "broken").glob("*.npz"))) == 1


def test_minibatch_training_resumes_from_the_layers_that_it_began_with(tmp_path, monkeypatch):
    expected, start = fitted("deep minibatch", checkpoint=tmp_path), minibatch.start_layers

    def mirrored(*arguments):
        return [replace(layer, projection=-layer.projection) for layer in start(*arguments)]

    monkeypatch.setattr(minibatch, "start_layers", mirrored)
    np.testing.assert_array_equal(fitted("deep minibatch", checkpoint=tmp_path), expected)


@pytest.mark.parametrize(("name", "count"), [("latent", 1), ("latent", 2), ("sparse minibatch", 2)])
def test_resumes_after_kill_9_in_the_middle_of_a_write(name, count, tmp_path):
    """The last rank dies with its file unfinished, when the other may have finished its own."""

    def fit(rank, **options):
        return fitted(name, part(60, rank, count), distributed=count > 1, **options)

    def doomed(rank):
        checkpoint.LEAST_SECONDS = checkpoint.WORK_PER_WRITE = 0
        writes = itertools.count()
        if rank == count - 1:
            os.fsync = lambda _: next(writes) < 8 or os.kill(os.getpid(), signal.SIGKILL)
        return fit(rank, checkpoint=tmp_path)

    assert outcomes(doomed, count)[-1] == -signal.SIGKILL
    assert len(list(tmp_path.glob(".*.part"))) == 1
    assert len(list(tmp_path.glob("*.npz"))) == 2 * count - 1
    for resumed, unbroken in results(lambda r: (fit(r, checkpoint=tmp_path), fit(r)), count):
        np.testing.assert_array_equal(resumed, unbroken)
    assert len(list(tmp_path.glob("*.npz"))) == count and not list(tmp_path.glob(".*.part"))
    if (name, count) == ("latent", 2):
        with pytest.raises(ValueError, match="number of processes is 2, not 1"):
            fitted(name, checkpoint=tmp_path)
        next(tmp_path.glob("*rank1*.npz")).unlink()
        for error in outcomes(lambda rank: fit(rank, checkpoint=tmp_path)):
            assert "lacks the newest files" in str(error)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_refuses_what_it_cannot_resume_and_leaves_it_alone(tmp_path):
    model = suq.GPLVM(2, n_inducing=4, max_iter=3, random_state=None)
    first = clone(model).fit(SHEET, checkpoint=tmp_path)
    assert clone(model).fit(SHEET, checkpoint=str(tmp_path)).seed_ == first.seed_
    (file,) = tmp_path.glob("*.npz")
    whole = file.read_bytes()

    def refused(words, model=model, rows=SHEET, folder=tmp_path):
        before = file.read_bytes()
        with pytest.raises(ValueError, match=words):
            clone(model).fit(rows, checkpoint=folder)
        assert file.read_bytes() == before

    refused("another fit, whose table is 60 rows with checksum", rows=SHEET[::-1])
    refused("whose n_inducing is 4, not 5. To start", clone(model).set_params(n_inducing=5))
    refused("must name a folder", folder=file)
    with FileLock(tmp_path / "checkpoint-rank0.lock"):
        refused("another fit is using")
    middle = whole.index(b"NUMPY", len(whole) // 2) + 125
    for damaged in (b"", whole[:-30], whole[:middle] + b"?" + whole[middle + 1 :]):
        file.write_bytes(damaged)
        refused("damaged file")
    np.savez(file, header=np.array([Trap(tmp_path / "ran")]))
    refused("damaged file")
    assert not (tmp_path / "ran").exists()
