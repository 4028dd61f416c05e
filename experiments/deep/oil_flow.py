"""Three regimes of oil flow, told apart without their labels."""

from pathlib import Path

import surrogate_uq as suq
from experiments.deep.common import Outcome, neighbour_errors, reconstruction_error
from problems.manifolds import oil_flow
from surrogate_uq.report.page import DataTable, Page, Section
from surrogate_uq.report.pages.gplvm import gplvm_page


def run(data: Path | None = None) -> Outcome:
    (rows, labels), (new, _) = oil_flow("train", data), oil_flow("test", data)
    model = suq.GPLVM(10).fit(rows)
    weighted = model.embedding_ * model.relevance_
    spaces = {
        "The 12 readings": rows,
        "Weighted latent space": weighted,
        "Its top two": weighted[:, :2],
    }
    errors = [[name, str(neighbour_errors(space, labels))] for name, space in spaces.items()]
    ways = {"Optimisation": model.transform(new), "Encoder": model.encode(new)}
    lifted = [[name, f"{reconstruction_error(model, z, new):.4f}"] for name, z in ways.items()]
    tables = [
        DataTable(["Space", "Nearest neighbours of another regime"], errors),
        DataTable(["Projection of 1000 new rows", "Standardised reconstruction error"], lifted),
    ]
    regimes = [f"regime {label}" for label in labels]
    sections = [Section("Scores", tables), *gplvm_page(model, regimes).sections]
    credit = "Data: Bishop and James, Nucl. Instrum. Methods A327, 580 (1993)."
    return {"model": model}, Page("Oil flow", f"{__doc__} {credit}", sections)
