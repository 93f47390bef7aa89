"""`connect` and `disconnect`: everything that joins one vcluster to an installed hostfit."""
