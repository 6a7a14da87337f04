"""The assets, each in a module or a small package of its own. To add one, write its module and list it here."""

from ctxq_assets.assets import (
    battery,
    completions,
    contrasts,
    feature_packs,
    fits,
    maps,
    nulls,
    prompts,
    queries,
    target_packs,
    traits,
)
from ctxq_assets.assets.comparison.borrowed_packs import BorrowedPacks
from ctxq_assets.assets.comparison.contrasts import ModelContrasts
from ctxq_assets.assets.comparison.shifts import ModelShifts
from ctxq_assets.lineage.asset import Asset

# Each comes after those that it reads.
ASSETS: list[Asset] = [
    battery.Battery(),
    queries.Queries(),
    prompts.Prompts(),
    completions.Completions(),
    target_packs.TargetPacks(),
    feature_packs.LastTokenPacks(),
    feature_packs.PooledPacks(),
    feature_packs.MixedPacks(),
    BorrowedPacks(),
    fits.RidgeFits(),
    nulls.Nulls(),
    contrasts.Contrasts(),
    maps.Maps(),
    traits.Traits(),
    ModelShifts(),
    ModelContrasts(),
]
