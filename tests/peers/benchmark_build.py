#!/usr/bin/env python3
"""Times a build of the program from nothing, and of the first program of docs/library.md, with no compiler cache."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmark import ROOT, row, table


def seconds_of(*command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | {"CCACHE_DISABLE": "1"})
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        whole = seconds_of("cmake", "-S", ROOT, "-B", ".", "-G", "Ninja", "-DSPOOL_CUDA=OFF")
        whole += seconds_of("ninja", "-j2", "spool_program")
        subprocess.run(["strip", "spool"], check=True)
        Path("first.cpp").write_text(re.findall(r"```cpp\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)[0])
        first = statistics.median(seconds_of("g++", "-std=c++20", "-O2", "-Iinclude", "-c", "first.cpp")
                                  for _ in range(3))
        table("what", "figure")
        row("configuring with `-DSPOOL_CUDA=OFF`, and `ninja -j2 spool_program` from nothing", f"{whole:.0f} s")
        row("that program, stripped", f"{Path('spool').stat().st_size / 1e6:.1f} MB")
        row("`g++ -std=c++20 -O2 -c` on [the library's first program](library.md)", f"{first:.1f} s")


if __name__ == "__main__":
    main()
