"""A disk that is really full, and a container's limits, each in a mount namespace of its own."""

import json
import shlex
import subprocess

import pytest

from conftest import BUILD

UNSHARE = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
pytestmark = pytest.mark.skipif(subprocess.run([*UNSHARE, "mount -t tmpfs none /mnt"], check=False).returncode != 0,
                                reason="it may not mount a tmpfs")


def with_mounts(script, folder):
    prelude = f'spool() {{ {shlex.quote(str(BUILD / "spool"))} "$@" --device cpu --json; }}\n'
    run = subprocess.run([*UNSHARE, prelude + script], cwd=folder, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return run


def test_a_full_disk_costs_neither_the_run_nor_the_one_to_overwrite(tmp_path):
    run = with_mounts("""
        train() { spool train --model resnet20 --data synthetic --image-size 8 --batch-size 2 "$@"; }
        mkdir disk && mount -t tmpfs -o size=6m none disk
        train --steps 2 --out disk/run
        cp -r disk/run before
        train --steps 4 --out disk/run --overwrite --seed 1 || echo "overwrite: $?" >&2
        diff -r -x .owner before disk/run
        train --steps 4 --out disk/run --resume || echo "resume: $?" >&2
        cmp before/checkpoint.safetensors disk/run/checkpoint.safetensors
        cat /dev/zero >disk/filler || true
        train --steps 4 --out disk/run --resume || echo "no byte left: $?" >&2
        rm disk/filler && mount -o remount,size=16m disk
        train --steps 4 --out disk/run --resume
        train --steps 4 --out whole
        cmp whole/model.safetensors disk/run/model.safetensors""", tmp_path)
    assert all(f"{name}: 1" in run.stderr for name in ("overwrite", "resume", "no byte left"))
    for file in ("checkpoint.trial", "checkpoint.safetensors"):  # --overwrite writes a trial before it deletes
        assert run.stderr.count(f"{file}: No space left on device") == 1


@pytest.mark.parametrize("limit", ["memory.max", "memory.high"])
def test_a_control_groups_limit_counts_less_its_tmpfs_files(tmp_path, limit):
    run = with_mounts(f"""
        mount -t tmpfs none /sys/fs/cgroup
        folder=/sys/fs/cgroup/$(head -n 1 /proc/self/cgroup | cut -d: -f2) && mkdir -p $folder && cd $folder
        echo max | tee memory.max >memory.high
        echo {1000 << 20} >{limit}
        printf 'anon {100 << 20}\\nfile {800 << 20}\\nshmem {300 << 20}\\n' >memory.stat
        spool info""", tmp_path)
    assert json.loads(run.stdout)["available_memory_mib"] == 600
