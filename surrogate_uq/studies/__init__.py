"""The main job: from runs to a model, its statistics and a verdict."""
