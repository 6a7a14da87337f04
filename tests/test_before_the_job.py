"""What is settled before a worker starts: on the user's machine, and in the first seconds of a VM."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from ctxq_resources.compute.gce import bootstrap
from ctxq_resources.compute.gce.preflight import check_access
from ctxq_resources.compute.settings import GceSettings
from ctxq_resources.compute.slurm import downloads
from ctxq_resources.compute.slurm.commands import _minutes
from ctxq_resources.compute.task import HubRepository
from ctxq_resources.errors import CtxqError, InputError

GCE = {"project": "tiny", "region": "us-central1", "bucket": "lab"}


def test_pip_leaves_the_images_torch_alone_and_builds_nothing(monkeypatch):
    installed = {"torch": "2.14.0", "nvidia-nccl-cu13": "2.30", "accelerate": "1.0", "psutil": "7.0", "scipy": "1.17"}
    newest = {"accelerate": "1.16.0", "helper": "2.0", "deeper": "1.0"}
    needs = {
        "accelerate": ["torch>=3", "nvidia_nccl_cu13==2.27", "psutil", "helper>=2", "pytest; extra == 'test'"],
        "helper": ["deeper"],
    }
    commands = []

    def version(name):
        if name not in installed:
            raise metadata.PackageNotFoundError(name)
        return installed[name]

    def pip(command, check):
        commands.append(command)
        installed.update({name: newest[name] for name in newest if any(word.startswith(name) for word in command)})

    image = SimpleNamespace(version=version, requires=needs.get, PackageNotFoundError=metadata.PackageNotFoundError)
    monkeypatch.setattr(bootstrap, "metadata", image)
    monkeypatch.setattr(subprocess, "run", pip)
    bootstrap.install(["accelerate==1.16.0", "scipy==1.17"])
    assert [command[len(bootstrap.PIP) + 1 :] for command in commands] == [
        ["accelerate==1.16.0"],
        ["helper>=2"],
        ["deeper"],
    ]
    assert all({"--no-deps", "--only-binary=:all:"} <= set(command) for command in commands)


@pytest.mark.parametrize(("driver", "is_old"), [("535.230.02", True), ("595.45.04", False), ("610.12", False)])
def test_the_images_driver_library_goes_first_only_on_an_older_driver(tmp_path, monkeypatch, driver, is_old):
    (tmp_path / "libcuda.so.1").touch()
    (tmp_path / "libcuda.so.595.45.04").touch()
    (tmp_path / "version").write_text(f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}  Fri Jan 1\n")
    monkeypatch.setattr(bootstrap, "DRIVER_VERSION", tmp_path / "version")
    monkeypatch.setattr(bootstrap, "COMPATIBILITY_LIBRARIES", tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/local/nvidia/lib64")
    expected = {"LD_LIBRARY_PATH": f"{tmp_path}:/usr/local/nvidia/lib64"} if is_old else {}
    assert bootstrap.driver_environment() == expected


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        is_locked = self.path.startswith("/lab/gated/") and "Authorization" not in self.headers
        self.send_response(401 if is_locked else 200)
        if is_locked:
            self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_a_gated_model_needs_a_token_secret_even_if_this_machine_has_a_token(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        template = f"http://127.0.0.1:{hub.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_mine")
        public, gated = HubRepository("lab/public", "abc"), HubRepository("lab/gated", "abc")
        check_access(GceSettings(**GCE), [public])
        check_access(GceSettings(**GCE, token_secret="projects/p/secrets/s/versions/1"), [gated])
        with pytest.raises(InputError, match="`lab/gated` is gated.*token_secret"):
            check_access(GceSettings(**GCE), [public, gated])
        hub.shutdown()


def test_a_login_node_downloads_one_format_of_the_weights(tmp_path, monkeypatch):
    on_the_hub, asked = ["pytorch_model.bin"], []

    def snapshot_download(name, revision, allow_patterns, ignore_patterns):
        asked.append((revision, allow_patterns[-1]))
        for file in on_the_hub:
            if file.endswith(allow_patterns[-1][1:]):
                (tmp_path / file).touch()
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    downloads.download(HubRepository("lab/old", "abc"))
    on_the_hub.append("model.safetensors")
    downloads.download(HubRepository("lab/new", "def"))
    assert asked == [("abc", "*.safetensors"), ("abc", "*.bin"), ("def", "*.safetensors")]


@pytest.mark.parametrize(("has_vllm", "engine"), [(True, "vllm"), (False, "transformers")])
def test_a_login_node_resolves_the_model_for_the_clusters_gpus(lab, monkeypatch, has_vllm, engine):
    monkeypatch.setattr("ctxq_assets.assets.inputs.model_files.has_vllm", lambda: has_vllm)
    lab.edit(model={"dtype": "auto", "engine": "auto"}, slurm={"partition": "gpu"}).build("prompts")
    assert (lab.grid().model.dtype, lab.grid().model.engine) == ("bfloat16", engine)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"slurm": {}, "gce": GCE}, "Drop `gce`"),
        ({"slurm": {"partition": "gpu\nrm -r x"}}, "slurm.partition"),
        ({"slurm": {"gpus_per_task": 2}}, "at least `gpus_per_task`"),
        ({"gce": GCE | {"subnetwork": "gpus"}}, "needs its `network`"),
    ],
)
def test_settings_that_cannot_work_are_refused(lab, changes, message):
    with pytest.raises(CtxqError, match=message):
        _ = lab.edit(**changes).project


def test_slurms_time_limits_are_read_in_minutes():
    assert [_minutes(text) for text in ("30:00", "4:00:00", "2-01:30:00", "infinite")] == [30, 240, 2970, None]
