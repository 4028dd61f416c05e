"""The experiments of the deep GP and the GP-LVM. Each writes an archive and a report."""
