"""Immutable, checksummed revisions, in a folder or a bucket."""
