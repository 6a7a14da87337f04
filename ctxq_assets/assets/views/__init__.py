"""The views: the two assets that show a study's last results as files in its home."""

from ctxq_assets.assets.views.figures import Figures
from ctxq_assets.assets.views.skill_tables import SkillTables
from ctxq_assets.assets.views.view import View

TABLES, REPORT = SkillTables(), Figures()
VIEWS: list[View] = [TABLES, REPORT]  # each reads the one before it
