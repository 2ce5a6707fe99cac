"""The wheel's `spool` command. It gives its process over to the program that lies beside this file."""

import os
import signal
import ssl
import sys


def main() -> None:
    # spool looks for NVIDIA's wheels beside each folder of the PATH.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), os.path.join(sys.prefix, "bin")])
    # The wheel's libcurl knows only where the system that built it keeps its certificates.
    if certificates := ssl.get_default_verify_paths().cafile:
        os.environ.setdefault("CURL_CA_BUNDLE", certificates)
        os.environ.setdefault("AWS_CA_BUNDLE", certificates)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would inherit that
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "spool")
    os.execv(program, [program, *sys.argv[1:]])
