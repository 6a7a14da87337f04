"""One builder for each asset: input revisions in, files and gate results out."""
