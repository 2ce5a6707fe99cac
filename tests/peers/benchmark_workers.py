#!/usr/bin/env python3
"""Times 2 workers of one thread against one such worker, and against DistributedDataParallel over gloo, in turns.

The exit status is 3 unless they reach 90% of twice one worker, and beat PyTorch.
With --links, which needs root, it times two hosts on links of these rates, beside the model in docs/workers.md.
"""

import argparse
import ctypes.util
import statistics
import sys

from benchmark import BATCHES, HERE, MISSED, SPOOL, flags_for, measure, ours, row, table
from hosts import ADDRESSES, two_hosts


def flags(model: str) -> list[str]:
    return flags_for(model, BATCHES[model], 4)


def scaling(model: str, rounds: int) -> bool:
    bench = ["bench", *flags(model), "--threads", "1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1",
                str(HERE / "torch_step.py"), *flags(model)]
    tuned = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo",
             "LD_PRELOAD": ctypes.util.find_library("tcmalloc_minimal") or sys.exit("the peer needs tcmalloc")}
    runs = [(ours(bench), ours([*bench, "--workers", "2"]), measure(torchrun, tuned)) for _ in range(rounds)]
    one, two, peer = (statistics.median(run["samples_per_second"] for run in side) for side in zip(*runs, strict=True))
    row(f"{model}, batch {BATCHES[model]}", f"{one:.1f}", f"{two:.1f}", f"{two / 2 / one:.0%}", f"{peer:.1f}",
        f"{two / peer:.2f}")
    return two >= 0.9 * 2 * one and two > peer


def overlap(model: str, rate: str) -> None:
    with two_hosts(rate) as on_first:
        run: dict = measure([*on_first, SPOOL, "bench", *flags(model), "--threads", "1", "--device", "cpu", "--json",
                             "--hosts", ",".join(ADDRESSES)], {})
    compute, network = max(worker["compute_seconds"] for worker in run["per_worker"]), run["allreduce_seconds"]
    step, modelled = run["step_seconds"], compute + max(network / 12, network - compute / 2)
    row(model, rate, f"{compute:.2f}", f"{network:.2f}", f"{step:.2f}", f"{1 - (step - compute) / network:.0%}",
        f"{modelled:.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="*", choices=list(BATCHES), default=["resnet56", "resnet50"])
    parser.add_argument("--links", nargs="*", metavar="RATE", help="such as 1gbit 200mbit")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.links:
        table("model", "link", "compute, s", "all-reduce, s", "step, s", "hidden", "modelled step, s")
        for model in args.models:
            for rate in args.links:
                overlap(model, rate)
        return 0
    table("workload", "1 worker, samples/s", "2 workers", "of twice one", "PyTorch's 2 workers", "ratio")
    met = [scaling(model, args.rounds) for model in args.models]
    return 0 if all(met) else MISSED


if __name__ == "__main__":
    sys.exit(main())
