"""The report: the findings, the figures and the HTML page."""

from pathlib import Path

from ctxq_assets.assets.views.skill_tables import SkillTables
from ctxq_assets.assets.views.view import Findings, View
from ctxq_assets.lineage.home import Home
from ctxq_assets.lineage.states import LastResults


class Figures(View):
    name = "figures"
    description = "The findings, the figures and the HTML report."
    version = 3

    def files(self, home: Home) -> list[Path]:
        return [home.report]

    def write(self, results: LastResults) -> Findings:
        from ctxq_assets.report.page import write_report
        from ctxq_assets.report.summary.terminal import terminal_lines

        home = results.project.home
        SkillTables().refresh(results)
        summary = write_report(home.database, home.report)
        return Findings(summary.by_heading(), terminal_lines(summary))
