"""Cloud Batch on loopback. It checks each job against Google's schema, and really runs its tasks' commands."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from urllib.parse import parse_qs, urlparse

from google.cloud import batch_v1

SCHEMAS = json.loads(files("googleapiclient").joinpath("discovery_cache/documents/batch.v1.json").read_text())[
    "schemas"
]
KINDS = {"string": str, "boolean": bool, "integer": int, "array": list, "object": dict}


def validate(value, schema):
    schema = SCHEMAS[schema["$ref"]] if "$ref" in schema else schema
    assert isinstance(value, KINDS[schema["type"]]) and value in schema.get("enum", [value]), (value, schema)
    assert not schema.get("readOnly") and not schema.get("deprecated"), schema
    for item in value if isinstance(value, list) else []:
        validate(item, schema["items"])
    for key, item in value.items() if isinstance(value, dict) else []:
        validate(item, schema.get("additionalProperties") or schema["properties"][key])


class BatchStandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.jobs, self.attempts = {}, 0
        self.replies = []  # error codes to answer with first
        self.stuck = None  # the event of a job that never leaves the queue
        self.stuck_in = "QUEUED"  # or SCHEDULED, where a job waits for stock; or FAILED, if it gave up unstarted
        self.vm_variables = {"CTXQ_STAND_IN_VM": "1", "PIP_NO_INDEX": "1"}
        self.denied = set()  # the permissions that the user lacks
        self.refusal = None  # why no job is accepted
        self.lose_reply = False  # a job is created, and its creator hears 503
        self.interference = lambda: None  # returns the exit code with which to end a running task
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def unfinished(self):
        return [name for name, job in self.jobs.items() if job["status"]["state"] in ("QUEUED", "SCHEDULED", "RUNNING")]

    def create(self, name, body):
        job = json.loads(
            batch_v1.Job.to_json(
                batch_v1.Job.from_json(body), use_integers_for_enums=False, always_print_fields_with_no_presence=False
            )
        )
        validate(job, {"$ref": "Job"})
        assert re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name.rpartition("/")[2])
        self.jobs[name] = job | {
            "name": name,
            "uid": "uid-7",
            "status": {"state": self.stuck_in, "statusEvents": [{"description": self.stuck or ""}]},
        }
        if not self.stuck:
            threading.Thread(target=self.execute, args=(self.jobs[name],), daemon=True).start()

    def execute(self, job):
        group, status, started = job["taskGroups"][0], job["status"], time.time()
        status["state"], count = "RUNNING", int(group["taskCount"])
        status["statusEvents"] = [{"description": "Job state is set from SCHEDULED to RUNNING"}]
        with ThreadPoolExecutor(count) as pool:
            failures = [
                code
                for code in pool.map(lambda i: self.task(group["taskSpec"], status, i, count), range(count))
                if code
            ]
        if status["state"] == "RUNNING":
            status["statusEvents"] = [{"description": f"Task failed with exit code {code}"} for code in failures]
            status |= {"runDuration": f"{time.time() - started:.3f}s", "state": "FAILED" if failures else "SUCCEEDED"}

    def task(self, spec, status, index, count):
        container = spec["runnables"][0]["container"]
        assert container["entrypoint"] == "python3"
        variables = {"BATCH_TASK_INDEX": str(index), "BATCH_TASK_COUNT": str(count)} | self.vm_variables
        for _ in range(spec.get("maxRetryCount", 0) + 1):
            self.attempts, code = self.attempts + 1, None
            with tempfile.TemporaryDirectory() as folder:
                process = subprocess.Popen(
                    [sys.executable, *container["commands"]],
                    cwd=folder,
                    env=os.environ | variables | {"TMPDIR": folder},
                )
                while code is None:
                    time.sleep(0.02)
                    code = 1 if status["state"] == "CANCELLED" else self.interference() or process.poll()
                process.kill()
                process.wait()
            if code not in spec["lifecyclePolicies"][0]["actionCondition"]["exitCodes"]:
                break
        return code


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, code, content):
        self.send_response(code)
        self.end_headers()
        self.wfile.write(json.dumps(content if code == 200 else {"error": {"code": code, "message": content}}).encode())

    def do_GET(self):
        url, server = urlparse(self.path), self.server
        name, _, action = url.path.removeprefix("/v1/").partition(":")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        assert "Authorization" not in self.headers
        if server.replies:
            return self.reply(server.replies.pop(0), "try again")
        if action == "testIamPermissions":
            return self.reply(200, {"permissions": sorted(set(json.loads(body)["permissions"]) - server.denied)})
        if name.endswith("/jobs") and self.command == "GET":
            return self.reply(*((403, server.refusal) if server.refusal else (200, {})))
        if name.endswith("/jobs"):
            name = f"{name}/{parse_qs(url.query)['jobId'][0]}"
            if server.refusal or name in server.jobs:
                return self.reply(*((403, server.refusal) if server.refusal else (409, "it exists")))
            server.create(name, body)
            if server.lose_reply:
                return self.reply(503, "try again")
        if name not in server.jobs:
            return self.reply(404, "no such job")
        if action == "cancel":
            server.jobs[name]["status"]["state"] = "CANCELLED"
            return self.reply(200, {"name": "operations/cancel"})
        self.reply(200, server.jobs[name])

    do_POST = do_GET
