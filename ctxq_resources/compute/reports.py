"""What a worker tells the run that started it, through the store."""

from pydantic import BaseModel

from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import Gate, GateFailed
from ctxq_resources.progress import Update, announce
from ctxq_resources.store.files import Store


class WorkerReport(BaseModel):
    update: Update | None = None
    finished: bool = False
    error: str | None = None
    gates: list[Gate] = []
    gates_by_owner: dict[str, list[Gate]] = {}

    def send(self, store: Store, job: str, share: int) -> None:
        store.put_record(f"reports/{job}/{share}", self.model_dump(mode="json"))


def read_reports(store: Store, job: str) -> dict[int, WorkerReport]:
    """Returns the latest report of each share that has made one."""
    records = store.records(f"reports/{job}")
    return {int(name.rpartition("/")[2]): WorkerReport(**body) for name, body in records.items()}


def relay(job: str, reports: dict[int, WorkerReport]) -> None:
    """Raises a worker's failure here. If there is none, it announces the progress of the slowest."""
    for share, report in reports.items():
        if report.gates:
            raise GateFailed(report.gates, by_owner=report.gates_by_owner)
        if report.error:
            raise CtxqError(f"worker {share} of job {job} failed: {report.error}")
    if updates := [report.update for report in reports.values() if report.update]:
        slowest = max(updates, key=lambda update: update.seconds_left or 0)
        announce(Update(f"{job}: {slowest.label}", slowest.done, slowest.total, slowest.seconds_left))
