"""Sources of records, the order they are read in, and `load`, which joins the two."""
