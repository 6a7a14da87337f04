"""The study: its inputs, its mathematics, its asset graph and its report."""
