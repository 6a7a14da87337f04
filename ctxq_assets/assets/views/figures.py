"""The report: the findings, the Altair figures and the HTML page."""

from pathlib import Path

from ctxq_assets.assets.views.skill_tables import SkillTables
from ctxq_assets.assets.views.view import Findings, View
from ctxq_assets.lineage.home import Home
from ctxq_assets.lineage.states import LastResults


class Figures(View):
    name = "figures"
    description = "The Altair figures and the HTML report."
    version = 2

    def files(self, home: Home) -> list[Path]:
        return [home.report]

    def write(self, results: LastResults) -> Findings:
        from ctxq_assets.report.page import write_report

        home = results.project.home
        SkillTables().refresh(results)
        return write_report(home.database, home.report)
