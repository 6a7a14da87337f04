"""What a worker tells the run that started it, through the store."""

from pydantic import BaseModel

from ctxq_resources.gates import Gate
from ctxq_resources.progress import Update


class WorkerReport(BaseModel):
    update: Update | None = None
    error: str | None = None
    gates: list[Gate] = []
    gates_by_owner: dict[str, list[Gate]] = {}
