"""Several workers against DistributedDataParallel, and on two hosts."""

import json
import os
import subprocess

import pytest
import torch
import torch.nn.functional as F

from conftest import MPIRUN, command, relative_error, spool
from hosts import ADDRESSES, two_hosts
from test_pytorch import named_resnet56


def their_step(rank, state, images, labels, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
    for dtype in (torch.float32, torch.float64):
        model = named_resnet56().to(dtype)
        model.load_state_dict(state)
        shared = torch.nn.parallel.DistributedDataParallel(model)
        F.cross_entropy(shared(images.chunk(2)[rank].to(dtype)), labels.chunk(2)[rank]).backward()
        if rank == 0:
            torch.save({name: value.grad for name, value in model.named_parameters()}, folder / str(dtype))
    torch.distributed.destroy_process_group()


def test_resnet56_takes_the_step_of_distributed_data_parallel(probe, tmp_path):
    state, images, labels = named_resnet56().state_dict(), torch.randn(32, 3, 32, 32), torch.randint(10, (32,))
    ours = probe("workers_step", state | {"batch.inputs": images.permute(0, 2, 3, 1), "batch.targets": labels},
                 launcher=[*MPIRUN, "-np", "2"], model="resnet56")
    torch.multiprocessing.spawn(their_step, (state, images, labels, tmp_path), nprocs=2)
    single, double = (torch.load(tmp_path / str(dtype)) for dtype in (torch.float32, torch.float64))
    errors = {name: relative_error(ours[name], exact) for name, exact in double.items()}
    print(f"\nresnet56 on 2 workers: worst gradient {max(errors.values()):.1e}")
    for name, error in errors.items():
        assert error <= max(2e-2, 10 * relative_error(single[name], double[name])), name
    assert 400 < (ours["masks"] == 1).sum() < 600  # each worker drops other numbers


@pytest.mark.skipif(subprocess.run(["unshare", "--net", "true"], check=False).returncode != 0, reason="needs root")
def test_two_hosts_give_the_bits_of_two_workers_on_one(labelled):
    train = ["train", "--model", "resnet20", "--data", labelled / "folders", "--batch-size", 2, "--epochs", 2, "--out"]
    spool(*train, labelled / "one host", "--workers", 2)
    with two_hosts() as on_first:
        def run(*words):
            call = command(*words, "--hosts", ",".join(ADDRESSES))
            return json.loads(subprocess.check_output(**call | {"args": on_first + call["args"]}, timeout=100))

        assert run(*train, labelled / "two's hosts $x")["workers_agree"]
        timed = run("bench", "--model", "resnet20", "--batch-size", 2)
    assert len({worker["host"] for worker in timed["per_worker"]}) == 2
    assert len({(labelled / name / "model.safetensors").read_bytes() for name in ("one host", "two's hosts $x")}) == 1
