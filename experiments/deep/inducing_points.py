"""How the number of inducing points affects the bound, the accuracy and the cost."""

import time
from pathlib import Path

from matplotlib.figure import Figure

from experiments.deep.common import Outcome, collapsed
from problems.kraichnan_orszag import KRAICHNAN_ORSZAG
from surrogate_uq.report.page import Block, Chart, DataTable, Page, Section
from surrogate_uq.report.style import panels

COUNTS = (5, 10, 20, 40, 80)
MEASURES = ("Bound", "CRPS", "Processor seconds")


def run(data: Path | None = None) -> Outcome:
    X, y, X_test, y_test = KRAICHNAN_ORSZAG.split(seed=0)
    models, results = {}, {}
    for layers in (0, 2):
        for count in COUNTS:
            start = time.process_time()
            model = models[layers, count] = collapsed(layers, n_inducing=count).fit(X, y)
            seconds = time.process_time() - start
            crps = model.posterior(X_test).crps(y_test).mean() / y_test.std()
            results[layers, count] = model.bound_, crps, seconds

    def draw(figure: Figure) -> None:
        for k, axes in enumerate(panels(figure, 3)):
            for layers in (0, 2):
                values = [results[layers, count][k] for count in COUNTS]
                axes.plot(COUNTS, values, ".-", label=f"L = {layers}")
            axes.set(title=MEASURES[k], xlabel="Inducing points", ylim=(0 if k else None, None))
        axes.legend()

    rows = [
        [f"L = {layers}", str(count), f"{bound:.1f}", f"{crps:.4f}", f"{seconds:.1f}"]
        for (layers, count), (bound, crps, seconds) in results.items()
    ]
    blocks: list[Block] = [
        Chart(draw, "y2 at t = 10, from 200 runs. CRPS is over the outputs' spread.", (9, 3)),
        DataTable(["Model", "Inducing points", *MEASURES], rows),
    ]
    page = Page("Inducing points", __doc__, [Section("Kraichnan-Orszag", blocks)])
    return {"models": models, "measures": MEASURES, "results": results}, page
