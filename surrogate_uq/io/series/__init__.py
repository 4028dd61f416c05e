"""Tables and files that hold a curve, or a field on a mesh, for each run."""
