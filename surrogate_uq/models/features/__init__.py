"""From inputs to the numeric features that models see: log scales, and places for levels."""
