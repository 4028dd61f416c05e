"""One module for each kind of model or result that has a page of its own."""
