"""Pages about models and results, as self-contained HTML or as plain text."""
