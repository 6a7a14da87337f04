"""The assets that set a compared model against the study's own. Their partitions are the compared model's."""
