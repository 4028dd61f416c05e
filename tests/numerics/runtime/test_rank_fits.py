"""Whole fits over real processes, and the ways in which they can go wrong."""

import os
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

import surrogate_uq as suq
from problems.manifolds import curved_sheet
from surrogate_uq.models import replicates
from surrogate_uq.numerics.runtime import ranks as ranks_module
from surrogate_uq.numerics.runtime.ranks import Ranks
from tests.numerics.runtime.launch import ON_LOOPBACK, SETUPS, outcomes, part, results, runs

X, y = runs(300)
NEW, TRUTH = runs(100, seed=1)
SHEET = curved_sheet(120, 6)


def regressors(device="cpu"):
    return {
        "collapsed": suq.SparseGP(12, "rbf", device=device),
        "minibatch": suq.SparseGP(12, "rbf", "minibatch", device=device),
        "deep": suq.DeepGP(1, n_inducing=12, n_starts=2, max_iter=15, device=device),
    }


def gplvm(device="cpu"):
    return suq.GPLVM(3, n_inducing=10, max_iter=12, device=device)


def attempt(fit):
    try:
        return fit()
    except (ValueError, ConnectionError) as error:
        return error


@pytest.mark.parametrize(("backend", "count", "device"), [("gloo", 2, "cpu"), *SETUPS])
def test_every_rank_ends_with_the_model_of_all_rows(backend, count, device, tmp_path):
    def work(rank):
        own, options = part(len(X), rank, count), {"distributed": True}
        models = {name: m.fit(X[own], y[own], **options) for name, m in regressors(device).items()}
        options["checkpoint"] = tmp_path / "checkpoint"
        models["latent"] = gplvm(device).fit(SHEET[part(len(SHEET), rank, count)], **options)
        suq.save(models, tmp_path / f"{rank}.h5")

    results(work, count, backend)
    found = [suq.load(tmp_path / f"{rank}.h5") for rank in range(count)]
    for name, model in regressors().items():
        first, last = (each[name].predict(NEW, return_std=True) for each in (found[0], found[-1]))
        np.testing.assert_allclose(first, last, rtol=1e-9)
        np.testing.assert_array_equal(found[-1][name].X_train_, X)
        expected = model.fit(X, y).predict(NEW, return_std=True)
        assert np.abs(np.subtract(first, expected)).mean(1).max() < 0.015  # the noise is 0.05
    alone = gplvm().fit(SHEET)  # the same steps, but they magnify differences in rounding
    embedding = np.concatenate([each["latent"].embedding_ for each in found])
    np.testing.assert_allclose(embedding, alone.embedding_, atol=0.05)
    for model in (each["latent"] for each in found):
        assert model.bound_ == pytest.approx(alone.bound_, abs=0.5)
        np.testing.assert_allclose(model.encode(SHEET), alone.encode(SHEET), atol=0.05)
        for key, estimate in alone.hyperparameters_.items():
            np.testing.assert_allclose(model.hyperparameters_[key].std, estimate.std, rtol=0.1)


def test_one_row_on_a_rank_few_rows_in_all_and_no_seed():
    def work(rank):
        own = slice(1, None) if rank else slice(1)
        few = suq.SparseGP(kernel="rbf").fit(X[::30][own], y[::30][own], distributed=True)
        many = suq.SparseGP(6, "rbf", "minibatch", random_state=None)
        many.fit(*(each[own] for each in runs(1100)), distributed=dist.new_group([0, 1]))
        return few.predict(NEW), many.predict(NEW), gplvm().fit(SHEET[own], distributed=True).bound_

    first, second = results(work)
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    exact = suq.ExactGP("rbf").fit(X[::30], y[::30])
    np.testing.assert_allclose(first[0], exact.predict(NEW), atol=1e-6)
    assert np.std(first[1] - TRUTH) < 0.5 * TRUTH.std()


def test_copies_of_a_run_count_once_whichever_ranks_hold_them():
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.integers(9, size=(200, 2)) / 3)
    outputs = x.sum(1) + torch.tensor(rng.random(200) < 0.2)  # some repeats disagree

    def work(rank):
        own, ranks = part(200, rank), Ranks.of(dist.group.WORLD, x.device)
        return own.start + replicates.distinct_among(ranks, x[own], outputs[own])

    rows = torch.cat([x, outputs[:, None]], 1)
    expected = rows[replicates.distinct_rows(x, outputs)[0]]
    assert sorted(rows[torch.cat(results(work))].tolist()) == sorted(expected.tolist())


def test_what_travels_does_not_grow_with_the_rows():
    def work(rank):
        ranks_module.SAMPLE_ROWS, replicates._COMPARED_INPUTS = 50, 20
        exchanged, largest = Ranks._exchanged, []

        def counted(self, operation, values, **options):
            largest[-1] = max(largest[-1], values.numel())
            return exchanged(self, operation, values, **options)

        Ranks._exchanged = counted
        for rows in (100, 1000):
            largest.append(0)
            (X, y), own = runs(rows), part(rows, rank)
            gplvm().set_params(max_iter=3).fit(curved_sheet(rows, 6)[own], distributed=True)
            model = suq.DeepGP(0, n_inducing=6, n_starts=1, max_iter=3)
            model.fit(X[own], y[own], distributed=True)
        return largest, model

    for (small, large), model in results(work):
        assert small == large < 1000
        assert len(model.X_train_) <= 56
        np.testing.assert_array_equal(np.ptp(model.X_train_, 0), np.ptp(runs(1000)[0], 0))
        assert "1,000 runs in 2 processes" in model.notices_[0]


def test_a_fault_on_one_rank_is_an_error_on_all_and_the_group_still_works():
    def work(rank):
        x, t = X[rank::20], y[rank::20]

        def fit(model=None, x=x, t=t, **options):
            return attempt(lambda: (model or suq.SparseGP()).fit(x, t, distributed=True, **options))

        gap = np.where([True, False], np.nan, x)
        return {
            "Input X contains NaN": fit(x=gap if rank else x),
            "0 sample": fit(x=x[: 9 * rank], t=t[: 9 * rank]),
            "rank 1 list of columns is ['x0', 'y']": fit(x=x[:, : 2 - rank]),
            "rank 1 n_inducing is 0, not 1": fit(suq.SparseGP(1 - rank)),
            "rank 1 random_state is 1, not 0": fit(suq.SparseGP(random_state=rank)),
            "device must be": fit(suq.SparseGP(device="gpu" if rank else "cpu")),
            "checkpoint must be": fit(checkpoint=True if rank else None),
            "the same rows": fit(x=X, t=y),
            "'sampled' runs in one process only": fit(suq.DeepGP(inference="sampled")),
            "'cg' runs in one process only": fit(suq.GPLVM(optimizer="cg")),
            "no values in the columns ['y0']": fit(gplvm(), gap),
        }, gplvm().fit(SHEET[: 20 + rank]).embedding_  # not opted in, so this rank's rows alone

    for rank, (errors, embedding) in enumerate(results(work)):
        for words, error in errors.items():
            assert isinstance(error, ValueError) and words in str(error), (words, error)
        expected = gplvm().fit(SHEET[: 20 + rank]).embedding_
        np.testing.assert_allclose(embedding, expected, atol=0.05)


def test_distributed_needs_a_process_group():
    with pytest.raises(ValueError, match="torchrun"):
        suq.SparseGP().fit(X, y, distributed=True)
    with pytest.raises(ValueError, match="True, False or a process group"):
        suq.GPLVM().fit(X, distributed="gloo")


@pytest.mark.parametrize("fate", ["killed", "stuck"])
def test_a_lost_rank_is_an_error_and_not_a_hang(fate, tmp_path):
    def work(rank):
        exchanged, calls = Ranks._exchanged, iter(range(150))

        def until_lost(*arguments, **options):
            if next(calls, None) is None:  # by now it is in the training loop
                while fate == "stuck" and not (tmp_path / "noticed").exists():
                    time.sleep(0.05)
                os.kill(os.getpid(), signal.SIGKILL)
            return exchanged(*arguments, **options)

        if rank:
            Ranks._exchanged = until_lost
        group = dist.new_group(timeout=timedelta(seconds=3)) if fate == "stuck" else True
        model = gplvm()
        error = attempt(lambda: model.fit(SHEET[rank::2], distributed=group))
        (tmp_path / "noticed").touch()
        return error, hasattr(model, "seed_")

    (error, fitted), code = outcomes(work)
    assert code == -signal.SIGKILL and not fitted
    assert isinstance(error, ConnectionError) and "rank 0 of 2 lost touch" in str(error)


def test_the_manuals_program_runs_under_torchrun(tmp_path):
    page = Path(__file__).parents[3] / "docs/many-processes.md"
    (tmp_path / "fit.py").write_text(page.read_text().split("```py\n")[1].split("```")[0])
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    path = {"PYTHONPATH": str(Path(suq.__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    env = os.environ | ON_LOOPBACK | path
    subprocess.run([*launcher, "fit.py"], cwd=tmp_path, env=env, check=True, timeout=300)
    assert np.std(suq.load(tmp_path / "model.h5").predict(NEW) - TRUTH) < 0.07
