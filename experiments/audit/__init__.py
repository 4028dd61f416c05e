"""Whether the verdict, the bands and the intervals hold, over many seeded studies."""
