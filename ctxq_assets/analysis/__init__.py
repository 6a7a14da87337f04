"""From a round's stored errors and draws to the rows of its tables."""
