"""Models by name, from a hub on loopback that redirects, stalls, truncates and refuses."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import save

from conftest import photograph, spool

COMMIT = "c0" * 20


class Handler(BaseHTTPRequestHandler):
    """As the hub does, it serves small files itself, and sends the weights' requests on to another host."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, headers, body=b"", sent=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:sent] if self.command == "GET" else b"")
        self.close_connection = sent is not None

    def do_GET(self):
        hub, name = self.server.hub, self.path.rsplit("/", 1)[1]
        hub.requests.append((self.server is hub.storage, name, self.headers.get("Authorization")))
        content = hub.files.get(name)
        if self.server is hub.storage:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            piece, fault = content[first:last + 1], hub.faults.pop(0) if hub.faults else ""
            time.sleep(25 if fault == "stall" else 0)
            piece = piece[::-1] if fault == "garble" else piece
            span = {"Content-Range": f"bytes {first}-{first + len(piece) - 1}/{len(content)}"}
            self.reply(403 if fault == "refuse" else 206, span, piece, 1000 if fault in {"truncate", "stall"} else None)
        elif not self.path.startswith("/some/model/resolve/"):
            self.reply(401, {})
        elif content is None:
            self.reply(404, {"X-Repo-Commit": COMMIT})
        elif name.endswith(".json"):
            tag = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
            self.reply(200, {"X-Repo-Commit": COMMIT, "ETag": f'"{tag}"'}, content)
        else:
            self.reply(302, {"X-Repo-Commit": COMMIT, "X-Linked-ETag": f'"{hashlib.sha256(content).hexdigest()}"',
                             "Location": f"http://127.0.0.1:{hub.storage.server_port}/{name}"})

    do_HEAD = do_GET


class Hub:
    def __init__(self, folder):
        self.folder, self.requests, self.faults = folder, [], []
        self.files = {"config.json": json.dumps({"architecture": "resnet18"}).encode(),
                      "model.safetensors": save(torchvision.models.resnet18().state_dict())}
        self.front, self.storage = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
        for server in (self.front, self.storage):
            server.hub, server.handle_error = self, lambda *_: None
            threading.Thread(target=server.serve_forever, daemon=True).start()
        photograph(50, 50).save("cat.png")

    def predict(self, name="some/model", **more):
        endpoint = f"http://127.0.0.1:{self.front.server_port}"
        variables = {"HF_HOME": self.folder, "HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": 0}
        return spool("predict", "--weights", name, "cat.png", **variables | more)


@pytest.fixture
def hub(tmp_path):
    started = Hub(tmp_path)
    yield started
    for server in (started.front, started.storage):
        server.shutdown()
        server.server_close()


def test_a_model_comes_once_into_the_standard_cache_and_the_token_stays_with_the_hub(hub):
    assert "HF_HUB_OFFLINE" in hub.predict(HF_HUB_OFFLINE=1, status=2)
    assert not hub.requests
    answer = hub.predict(HF_TOKEN="hf_secret")
    assert {(elsewhere, token) for elsewhere, _, token in hub.requests} == {(False, "Bearer hf_secret"), (True, None)}
    hub.requests.clear()
    assert hub.predict() == hub.predict(HF_HUB_OFFLINE=1) == answer
    assert not hub.requests
    cached = hf_hub_download("some/model", "model.safetensors", cache_dir=hub.folder / "hub", local_files_only=True)
    with open(cached, "rb") as file:
        assert file.read() == hub.files["model.safetensors"]


def test_a_download_outlasts_a_stall_and_a_cut(hub):
    hub.faults = ["", "truncate", "stall", "truncate"]
    assert hub.predict()["top"]
    assert not hub.faults


@pytest.mark.parametrize("faults", [["", "garble"], ["", "refuse"], ["refuse"]])
def test_a_broken_download_is_never_kept(hub, faults):
    hub.faults = list(faults)
    assert "some/model" in hub.predict(status=2)
    assert sum(file.stat().st_size for file in hub.folder.rglob("*") if file.is_file()) < 1000
    assert hub.predict()["top"]


def test_a_refusal_and_another_family_are_named_and_a_path_is_not_looked_up(hub, tmp_path):
    message = hub.predict("private/model", HF_TOKEN="hf_secret", status=2)
    assert "HF_TOKEN" in message
    assert "hf_secret" not in message
    hub.files["config.json"] = b'{"model_type": "swin"}'
    assert "ONNX" in hub.predict(status=2)
    assert not any(name == "model.safetensors" for _, name, _ in hub.requests)
    hub.requests.clear()
    (tmp_path.cwd() / "mine" / "first").mkdir(parents=True)
    for path in ("mine/frist", "mien/first", "runs/cats", "a/model.safetensors"):
        assert path in hub.predict(path, status=2)
    assert not hub.requests
