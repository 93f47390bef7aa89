"""One module per feature, which adds it to the running parts of `serve`."""
