"""Starts a campaign again and again, and kills it at random moments. Usage: STUDY KILLS SEED.

Each victim is a fork of this process, which saves importing torch every time.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

import pandas  # noqa: F401

from surrogate_uq.runs.study_file import read_study

study, kills, moments = Path(sys.argv[1]), int(sys.argv[2]), random.Random(int(sys.argv[3]))
for kill in range(kills):
    reader, writer = os.pipe()
    if (victim := os.fork()) == 0:
        os.setsid()
        read_study(study).run(workers=2, progress=lambda *_, end=writer: os.write(end, b"."))
        os._exit(0)
    os.close(writer)
    # Waiting for some progress first spreads the kills over the campaign on a machine of any speed.
    for _ in range(moments.choice([0, 0, 1, 2, 3])):
        os.read(reader, 1)
    time.sleep(moments.uniform(0.01, 0.25))
    (os.killpg if kill % 2 and os.getpgid(victim) == victim else os.kill)(victim, signal.SIGKILL)
    assert os.waitpid(victim, 0)[1] == signal.SIGKILL, "the campaign ended before it was killed"
    os.close(reader)
