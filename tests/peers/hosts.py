"""Two hosts on this machine: network namespaces with their own names, joined by a link. It needs root."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ADDRESSES = ("10.77.0.1", "10.77.0.2")


@contextmanager
def two_hosts(rate: str | None = None) -> Iterator[list[str]]:
    """Yields the words that run a command on the first. `rate`, such as "100mbit", limits each direction."""
    prefix = f"spool{os.getpid()}-"
    first, second = (prefix + address for address in ADDRESSES)

    def shell(line: str) -> None:
        subprocess.run(line.split(), check=True)

    with tempfile.TemporaryDirectory() as folder:
        agent = Path(folder) / "agent"  # in place of ssh
        agent.write_text(f"""#!/bin/sh
host=$1; shift
exec ip netns exec {prefix}$host unshare --uts sh -c "hostname host-${{host##*.}}; $*"
""")
        agent.chmod(0o755)
        try:
            for name in (first, second):
                shell(f"ip netns add {name}")
            shell(f"ip link add wire netns {first} type veth peer name wire netns {second}")
            for name, address in zip((first, second), ADDRESSES, strict=True):
                shell(f"ip -n {name} address add {address}/24 dev wire")
                shell(f"ip -n {name} link set wire up")
                shell(f"ip -n {name} link set lo up")
                if rate:
                    shell(f"tc -n {name} qdisc add dev wire root tbf rate {rate} burst 128kb latency 100ms")
            settings = [f"OMPI_MCA_plm_rsh_agent={agent}", f"PRTE_MCA_plm_ssh_agent={agent}"]  # Open MPI 4, and 5
            yield ["ip", "netns", "exec", first, "env", *settings]
        finally:
            for name in (first, second):
                subprocess.run(["ip", "netns", "delete", name], check=False)
