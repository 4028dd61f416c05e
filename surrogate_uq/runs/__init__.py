"""Running simulators, in campaigns that can be resumed."""
