"""One file for each page, with a `build(source)` that lays it out."""
