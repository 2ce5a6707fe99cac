"""S3 against a real server (SeaweedFS, which checks signatures) and HTTP, both started here on loopback."""

import functools
import http.server
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import botocore.config
import pytest

from conftest import command, files_in, photograph, scores, spool
from fake_s3 import KEY, SECRET
from test_images import WRITER


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class Seaweed:
    def __init__(self, folder):
        identities = [{"name": "spool", "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
                       "actions": ["Admin", "Read", "Write", "List"]},
                      {"name": "anonymous", "actions": ["Read:open", "List:open"]}]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        program = shutil.which("weed")
        assert program, "these tests need SeaweedFS's `weed` on the PATH"
        flags = subprocess.run([program, "server", "-h"], capture_output=True, text=True, check=False).stderr
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = free_ports(len(names))
        self.folder, self.endpoint = folder, f"http://127.0.0.1:{ports[0]}"
        self.line = [program, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3",
                     f"-s3.config={folder}/s3.json", "-volume.max=100", "-master.volumeSizeLimitMB=64",
                     *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
                     *(off for off in ("-master.telemetry=false", "-s3.port.iceberg=0") if off.split("=")[0] in flags)]
        self.account = {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=self.endpoint, aws_access_key_id=KEY,
                                   aws_secret_access_key=SECRET,
                                   config=botocore.config.Config(proxies={}, signature_version="s3v4"))

    def start(self):
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(self.line, cwd=self.folder, stdout=log, stderr=log)
        for _ in range(120):
            try:
                return self.client.list_buckets()
            except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                time.sleep(0.5)
        raise TimeoutError((self.folder / "log").read_text()[-2000:])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def upload(self, bucket, files):
        self.client.create_bucket(Bucket=bucket)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: self.client.put_object(Bucket=bucket, Key=key, Body=files[key]), files))


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = Seaweed(tmp_path_factory.mktemp("seaweed"))
    try:
        server.start()
        yield server
    finally:
        server.kill()


def test_folders_records_weights_and_text_on_s3_are_as_on_a_disk(s3, labelled):
    subprocess.run([sys.executable, "-c", WRITER, labelled], check=True)
    (labelled / "pairs.tsv").write_text("eins\tone\nzwei\ttwo\n")
    s3.upload("data", {f"my set+한/{key}": content for key, content in files_in(labelled).items()})
    root, expected = "s3://data/my set+한", scores(labelled, labelled / "folders")
    for data in ("folders", "folders/", "imagenet", "gzip/validation-*"):
        assert scores(labelled, f"{root}/{data}", weights=f"{root}/model.safetensors", **s3.account) == expected
    translator = spool("train", "--model", "seq2seq", "--hidden", 8, "--data", f"{root}/pairs.tsv", **s3.account)
    assert translator["steps"] == 1

    slim = ["--dataset_dir", f"{root}/imagenet", "--batch_size", 5, "--image-size", 32]
    assert spool("compat", "slim_train", *slim, "--train_steps", 2, "--train_dir", "s3://data/slim",
                 **s3.account)["steps"] == 2
    assert "\nProfiling\nBatches/sec = " in spool("compat", "input_throughput", *slim, text=True, **s3.account)

    train = ["train", "--model", "resnet20", "--data", f"{root}/folders", "--epochs", 3, "--out", "s3://data/run 1"]
    spool(*train, **s3.account)
    uploaded = s3.client.get_object(Bucket="data", Key="run 1/model.safetensors")["Body"].read()
    assert uploaded == (labelled / "model.safetensors").read_bytes()
    assert "holds a run already" in spool(*train, status=2, **s3.account)
    assert spool(*train, "--overwrite", "--steps", 1, **s3.account)["steps"] == 1
    assert "resuming after 1 steps" in spool(*train, "--resume", text=True, **s3.account)
    assert s3.client.get_object(Bucket="data", Key="run 1/model.safetensors")["Body"].read() == uploaded
    assert s3.client.get_object(Bucket="data", Key="run 1/metrics.jsonl")["Body"].read().count(b"\n") == 3
    assert s3.client.list_objects_v2(Bucket="data", Prefix="run 1/events")["KeyCount"] == 1

    address = s3.client.generate_presigned_url("get_object", {"Bucket": "data", "Key": "run 1/model.safetensors"})
    assert scores(labelled, labelled / "folders", weights=address) == expected
    spool("train", "--model", "resnet20", "--weights", address, "--data", "synthetic", "--steps", 1,
          "--out", labelled / "tuned")
    assert "Signature" in address and "Signature" not in (labelled / "tuned" / "config.yaml").read_text()


def test_credentials_are_checked_and_never_shown(s3, labelled):
    s3.upload("closed", files_in(labelled / "folders"))
    s3.upload("open", files_in(labelled / "folders"))
    train, place = ["train", "--model", "resnet20", "--bad-files", "skip", "--data"], {"AWS_ENDPOINT_URL": s3.endpoint}
    wrong = spool(*train, "s3://closed", status=2, **s3.account | {"AWS_SECRET_ACCESS_KEY": "wrong-secret"})
    assert "SignatureDoesNotMatch" in wrong and "wrong-secret" not in wrong
    assert "No credentials were found" in spool(*train, "s3://closed", status=2, **place)
    assert "there is no bucket 'absent'" in spool(*train, "s3://absent/x", status=2, **s3.account)
    assert "No such file" in spool(*train, "s3://closed/absent", status=2, **s3.account)
    assert spool(*train, "s3://open", **place)["steps"] == 1
    assert "refuses" in spool(*train, labelled / "folders", "--out", "s3://open/run", status=2, **place)

    (labelled / "credentials").write_text(f"[default]\naws_access_key_id=x\naws_secret_access_key=y\n\n"
                                          f"[work]\naws_access_key_id = {KEY}\r\naws_secret_access_key = {SECRET}\n")
    (labelled / "config").write_text(f"[profile work]\nregion = eu-west-1\nendpoint_url = {s3.endpoint}\n")
    log = spool(*train, "s3://closed", "--out", labelled / "run", text=True, AWS_PROFILE="work",
                AWS_SHARED_CREDENTIALS_FILE=labelled / "credentials", AWS_CONFIG_FILE=labelled / "config")
    assert SECRET not in log and all(SECRET.encode() not in saved for saved in files_in(labelled / "run").values())


def test_a_long_listing_is_paged_and_a_run_survives_a_restart_of_the_server(s3, tmp_path):
    files = {}
    for number in range(1300):
        photograph(12, 12, number).save(picture := io.BytesIO(), "png")
        files[f"{'a' if number < 1100 else 'b'}/{number} +.png"] = picture.getvalue()
    s3.upload("many", files)
    train = ["train", "--model", "resnet20", "--batch-size", 4, "--image-size", 8, "--loader-threads", 2,
             "--report-every", 20, "--data", "s3://many", "--out"]
    assert spool(*train, tmp_path / "calm", **s3.account)["steps"] == 293  # a tenth of the 1,300 is held out
    with subprocess.Popen(**command(*train, tmp_path / "rough", **s3.account), stderr=subprocess.PIPE) as run:
        next(line for line in run.stderr if line.startswith("step"))
        s3.kill()
        time.sleep(2)
        assert run.poll() is None
        s3.start()
        assert run.wait(150) == 0, run.stderr.read()
    assert files_in(tmp_path / "rough")["model.safetensors"] == files_in(tmp_path / "calm")["model.safetensors"]


class Handler(http.server.SimpleHTTPRequestHandler):
    """It knows no ranges, fails every third request, and redirects /moved."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.client_address, dict(self.headers)))
        if len(self.server.seen) % 3 == 0 or self.path == "/moved":
            self.send_response(302 if len(self.server.seen) % 3 else 503)
            self.send_header("Location", "/model.safetensors")
            self.send_header("Content-Length", "0")
            self.end_headers()
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def web(labelled):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=labelled))
    server.seen, server.address = [], f"127.0.0.1:{server.server_port}"
    server.handle_error = lambda *_: None  # spool hangs up once it has its range
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_http_follows_redirects_retries_keeps_its_connection_and_hides_secrets(web, labelled):
    files = sorted((labelled / "folders" / "a").iterdir())
    predict = ["predict", "--weights", labelled / "model.safetensors"]

    def tops(*words):
        output = subprocess.check_output(**command(*words))
        return [json.loads(line)["top"] for line in output.splitlines()]

    assert tops(*predict, *(f"http://{web.address}/folders/a/{file.name}" for file in files)) == tops(*predict, *files)
    assert len({client for client, _ in web.seen}) == 1
    assert tops("predict", "--weights", f"http://{web.address}/moved", files[0]) == tops(*predict, files[0])
    message = spool("predict", "--weights", f"http://me:hunter2@{web.address}/absent?sig=hunter3", files[0], status=2)
    assert "No such file" in message and "hunter" not in message


def test_a_session_token_and_the_region_are_signed(web, labelled):
    os.mkdir(labelled / "bucket")
    shutil.copy(labelled / "model.safetensors", labelled / "bucket")
    spool("info", "--weights", "s3://bucket/model.safetensors", AWS_ENDPOINT_URL=f"http://{web.address}",
          AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_SESSION_TOKEN="token", AWS_REGION="eu-north-1")
    headers = web.seen[-1][1]
    assert headers["x-amz-security-token"] == "token" and "x-amz-security-token" in headers["Authorization"]
    assert "/eu-north-1/s3/aws4_request" in headers["Authorization"]


def test_a_server_that_never_answered_fails_soon():
    with socket.socket() as ours:  # bound, so that it is nobody else's, but not listening
        ours.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{ours.getsockname()[1]}"
        assert "cannot reach" in spool("info", "--weights", "s3://a/b", status=1, AWS_ENDPOINT_URL=address)
