"""The study as Dagster shows and runs it. Every definition here is made from the catalogue of assets."""

import warnings

import dagster as dg

# Partitioned asset checks are in preview.
warnings.filterwarnings("ignore", category=dg.PreviewWarning)
warnings.filterwarnings("ignore", category=dg.BetaWarning)
