"""Recover log k from 5 × 5 noisy sensors of T."""

import surrogate_uq as suq
from experiments.fields.common import (
    FAMILIES,
    coverage,
    elliptic_split,
    field_rmse,
    options,
)
from experiments.publish import publish
from problems import elliptic
from problems.problem import Split
from surrogate_uq.report.maps import Map, map_chart, prediction_maps
from surrogate_uq.report.page import DataTable, Page, Section

NOISE = 0.01
HEADER = ["Prior mean", "Linear-Gaussian", "invert", "95% band holds"]


def invert(model: suq.FieldSurrogate, split: Split, count: int) -> tuple[suq.Posterior, list[str]]:
    """The posterior for the first `count` test fields, and the cells under HEADER."""
    truth = split.X_test[:count]
    readings = elliptic.sensor_readings(split.y_test[:count], noise=NOISE)
    posterior = model.invert(readings, noise=NOISE)
    linear = elliptic.linear_gaussian_inverse(split.X, split.y, readings, NOISE)
    errors = [
        f"{field_rmse(each, truth):.3f}" for each in (split.X.mean(0), linear, posterior.mean)
    ]
    return posterior, [*errors, f"{coverage(posterior.interval(), truth):.1%}"]


def main() -> None:
    given = options("elliptic_inversion", __doc__, [*FAMILIES, "published"])
    split = elliptic_split(given.fields, given.seed)
    model = suq.FieldSurrogate(random_state=given.seed).fit(split.X, split.y)
    posterior, cells = invert(model, split, 20)
    drawn = posterior.sample(1)[0]
    maps = [
        [
            *prediction_maps(split.X_test[k], posterior.mean[k], posterior.std[k]),
            Map("A posterior draw", drawn[k], like=split.X_test[k]),
        ]
        for k in range(3)
    ]
    table = DataTable(HEADER, [cells], "RMSE in log k, averaged over 20 new fields.", 0)
    section = Section(
        f"Sensors with noise {NOISE}", [table, map_chart(maps, "Three of the fields.")]
    )
    page = Page("The elliptic problem, inverse", "", [section])
    publish({"model": model, "log_k": posterior}, page, given.out)


if __name__ == "__main__":
    main()
