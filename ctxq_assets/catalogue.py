"""Tell lineage, which knows no asset, what this product is made of."""

from pathlib import Path

from ctxq_assets import format1
from ctxq_assets.assets import ASSETS
from ctxq_assets.lineage.project import Catalogue, Project

CATALOGUE = Catalogue(ASSETS, format1.upgrade)


def open_project(study: str = "demo", home: str | Path | None = None) -> Project:
    return Project.open(CATALOGUE, study, home)
