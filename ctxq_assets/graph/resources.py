"""Which study a Dagster process serves."""

import dagster as dg

from ctxq_assets.pipeline.project import Project


class StudyResource(dg.ConfigurableResource):
    """A study file and its home. Both are read anew for each step, so an edit needs no reload."""

    study: str
    home: str

    def project(self) -> Project:
        return Project.open(self.study, self.home)
