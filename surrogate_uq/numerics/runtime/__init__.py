"""How long fits run: over several processes, from checkpoints, and as CUDA graphs."""
