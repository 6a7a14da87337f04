"""`ctxq ui`."""

import os
import signal
import socket

from ctxq_assets.commands.terminal import say
from ctxq_assets.graph.instance import instance_folder, open_instance
from ctxq_assets.graph.serving import serve
from ctxq_assets.lineage.project import Project
from ctxq_resources.errors import CtxqError

HOST = "127.0.0.1"


def ui(project: Project, port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise CtxqError(f"cannot serve on port {port}: {error.strerror}. Choose another with --port") from None
    with project.home.writing():
        open_instance(project.home).dispose()
    os.environ |= {
        "CTXQ_STUDY": str(project.path),
        "CTXQ_HOME": str(project.home.folder),
        "DAGSTER_HOME": str(instance_folder(project.home)),
    }
    say(f"Serving on http://{HOST}:{port}")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    serve(HOST, port)
