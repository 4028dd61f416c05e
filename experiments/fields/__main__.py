"""Run every experiment on fields, with its defaults."""

from experiments.fields import forward, inversion, random_fields, trajectories

for experiment in (random_fields, forward, inversion, trajectories):
    experiment.main()
