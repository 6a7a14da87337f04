"""The tasks, as they are sent to a machine. Each imports torch only when it runs."""

from ctxq_assets.tasks.backlog import Backlog
from ctxq_assets.tasks.model_order import ModelOrder
from ctxq_assets.tasks.readout_order import ReadoutOrder
from ctxq_resources.compute.task import Share, Task
from ctxq_resources.model.identity import Location
from ctxq_resources.model.shipping import unpacked_model
from ctxq_resources.store.files import Store


class ModelTask(Task):
    memory_remedy = (
        "Shorten the longest context, or spread the model over more GPUs with `model: {name: ..., device_map: auto}`"
    )

    orders: list[ModelOrder]
    location: Location | None  # with none, the model's files come from the store
    device_map: str | None = None

    def work(self, store: Store, share: Share) -> None:
        from ctxq_assets.tasks.model_task import ModelWorker

        backlog = Backlog(store, self.orders)
        location = self.location or unpacked_model(store, backlog.model)
        ModelWorker(backlog, share, location, self.device_map).run()


class ReadoutTask(Task):
    memory_remedy = "Lower `readout.rank`, or fit on the CPU with CUDA_VISIBLE_DEVICES set to nothing"

    orders: list[ReadoutOrder]

    def work(self, store: Store, share: Share) -> None:
        from ctxq_assets.tasks.readout_task import read_out

        read_out(store, share, self.orders)
