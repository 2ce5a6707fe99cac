"""Servers that misbehave, and AWS's settings files."""

import itertools
import json
import os
import subprocess
import sys

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save

from conftest import command, files_in, scores, spool
from fake_s3 import KEY, SECRET, FakeS3
from test_images import WRITER

TRAIN = ["train", "--model", "resnet20", "--data", "synthetic", "--image-size", 8, "--batch-size", 2, "--steps", 2,
         "--out", "s3://b/a+b"]


@pytest.fixture
def server():
    with FakeS3() as started:
        yield started


def test_plus_signs_and_dots_are_signed_and_empty_pages_are_followed(server, labelled):
    server.files = {f"x+y/..//한 {key}": content for key, content in files_in(labelled).items()}
    server.page_size, server.empty_pages = 2, 2
    assert scores(labelled, "s3://b/x+y/..//한 folders", **server.account) == scores(labelled, labelled / "folders")
    assert len(server.tokens) > 10
    wrong = server.account | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert "SignatureDoesNotMatch" in scores(labelled, "s3://b/x+y", status=2, **wrong)


def test_an_endless_listing_ends(server, labelled):
    server.empty_pages = 10**9
    assert "10,000 empty pages" in scores(labelled, "s3://b/a/", status=2, **server.account)


@pytest.mark.parametrize("lacking", ["nothing", "conditions", "tags", "ranges"])
def test_weights_that_are_replaced_at_each_request_load_as_one_file(server, labelled, lacking):
    setattr(server, lacking, False)
    own, other = labelled / "model.safetensors", labelled / "other.safetensors"
    with safe_open(own, "pt") as file:
        tensors, metadata = load_file(own), file.metadata()
    other.write_bytes(save({name: 2 * tensor for name, tensor in tensors.items()}, metadata))
    own.write_bytes(save(dict(tensors), metadata))
    versions = itertools.cycle([own.read_bytes(), other.read_bytes()])
    server.interfere = lambda _: server.files.update(w=next(versions))

    def score(weights):
        return scores(labelled, labelled / "folders", weights=weights, **server.account)

    expected = [score(own), score(other)]
    assert score("s3://b/w") in expected and score(f"{server.endpoint}/b/w") in expected


def test_records_that_are_replaced_in_a_run_stop_it(server, labelled):
    subprocess.run([sys.executable, "-c", WRITER, labelled], check=True)
    shard = next((labelled / "imagenet").glob("validation*")).read_bytes()
    server.interfere = lambda _: server.files.update({"a.tfrecord": shard if server.requests < 40 else shard + shard})
    message = spool("train", "--model", "resnet20", "--data", "s3://b/a.tfrecord", "--epochs", 50,
                    "--bad-files", "skip", status=2, **server.account)
    assert "a.tfrecord: the file was changed while it was being read" in message


def test_a_server_without_ranges_is_asked_once(server, labelled):
    server.ranges, server.files = False, files_in(labelled)
    found = scores(labelled, labelled / "folders", weights=f"{server.endpoint}/b/model.safetensors")
    assert found == scores(labelled, labelled / "folders") and server.requests == 1


@pytest.mark.parametrize(("seconds", "failure"), [
    (0, (400, "RequestTimeout")),
    (0, (503, "SlowDown")),
    pytest.param(125, (503, "SlowDown"), marks=pytest.mark.skipif("SPOOL_SLOW" not in os.environ, reason="slow")),
])
def test_a_failed_upload_is_tried_again(server, seconds, failure):
    failures = [failure]

    def interfere(request):
        if request.command != "PUT" or not request.key.endswith("model.safetensors") or not failures:
            return None
        server.seconds_to_refuse = seconds
        return failures.pop()

    server.interfere = interfere
    spool(*TRAIN, **server.account)
    assert not failures and "a+b/model.safetensors" in server.files


KEYS = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"


@pytest.mark.parametrize(("credentials", "config"), [
    (f"[default]\nAWS_ACCESS_KEY_ID={KEY}\nAWS_Secret_Access_Key: {SECRET}", "[default]\nENDPOINT_URL = HERE"),
    ("", f"[profile default]\n{KEYS}endpoint_url = HERE"),
    (f"[default]\n{KEYS}", "[default]\nservices = mine\nendpoint_url = wrong\naws_session_token = other\n"
                           "[services mine]\ns3 =\n  endpoint_url = HERE\nsts =\n  endpoint_url = wrong"),
    (f"[default]\n{KEYS}", "[default]\ncredential_process = unused\nendpoint_url = HERE"),
])
def test_settings_files_are_read_as_boto3_reads_them(server, tmp_path, credentials, config):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws" / "credentials").write_text(credentials)
    (tmp_path / ".aws" / "config").write_text(config.replace("HERE", server.endpoint))
    files = {"HOME": tmp_path, "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config",
             "AWS_EC2_METADATA_DISABLED": "true"}
    script = ("import boto3; print(boto3.client('s3').meta.endpoint_url, "
              "*boto3.Session().get_credentials().get_frozen_credentials()[:3])")
    theirs = subprocess.check_output(**command(**files) | {"args": [sys.executable, "-c", script]})
    assert theirs.split() == [server.endpoint, KEY, SECRET, "None"]
    server.interfere = lambda request: (403, "InvalidToken") if request.headers["x-amz-security-token"] else None
    assert spool(*TRAIN, **files)["steps"] == 2


@pytest.mark.parametrize("key", ["credential_process", "role_arn", "sso_account_id", "web_identity_token_file"])
def test_keys_from_elsewhere_are_named_and_both_ways_out_work(server, labelled, key):
    server.files = files_in(labelled)
    (labelled / "config").write_text(f"[default]\n{key} = x\n")
    info, config = ["info", "--weights", "s3://b/model.safetensors"], {"AWS_CONFIG_FILE": labelled / "config"}
    assert f"'default' has {key}, which" in spool(*info, status=2, AWS_ENDPOINT_URL=server.endpoint, **config)
    assert server.requests == 0
    spool(*info, **server.account | config)
    spool(*info, AWS_ENDPOINT_URL=server.endpoint, AWS_CONFIG_FILE="/dev/null")


def test_predict_shows_no_secret_of_an_address(server, labelled):
    server.files = {"10:30.png": next((labelled / "folders").glob("a/*.png")).read_bytes(), "10:31.png": b""}
    predict, address = ["predict", "--weights", labelled / "model.safetensors"], f"{server.endpoint}/b/10:30.png"
    call = command(*predict, f"{address}?sig=hunter2")
    assert json.loads(subprocess.check_output(**call))["file"] == address
    assert subprocess.check_output(**call | {"args": call["args"][:-3]}).startswith(address + "\n")
    for name in ("10:31.png", "10:32.png"):
        message = spool(*predict, f"{server.endpoint}/b/{name}?sig=hunter2", status=2)
        assert name in message and "hunter" not in message
