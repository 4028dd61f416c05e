"""Run study.toml, or go on with it, if ngspice is installed."""

import shutil
from pathlib import Path

from experiments.main_job import command

if shutil.which("ngspice"):
    command("run", Path(__file__).with_name("study.toml"), "--folder", Path("out", "spice_filter"))
else:
    print("Skipped the filter: it needs the circuit simulator ngspice.")
