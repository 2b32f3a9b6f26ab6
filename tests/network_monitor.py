"""Run a command, and fail if it listens beyond loopback or tries to reach any other address.

It is for a network namespace that has only loopback, where the kernel counts each such attempt as unroutable.
"""

import contextlib
import ipaddress
import socket
import subprocess
import sys

DOCUMENTATION_ADDRESS = "192.0.2.1"


def count_unroutable_attempts():
    command = ["nstat", "--ignore", "--noupdate", "--zeros", "IpOutNoRoutes", "Ip6OutNoRoutes"]
    _, *lines = subprocess.check_output(command, text=True).splitlines()
    return sum(int(line.split()[1]) for line in lines)


def list_listening_addresses():
    lines = subprocess.check_output(["ss", "-Hlntu"], text=True).splitlines()
    return {line.split()[4].rpartition(":")[0].strip("[]").removeprefix("::ffff:") for line in lines}


if __name__ == "__main__":
    with socket.socket(type=socket.SOCK_DGRAM) as probe, contextlib.suppress(OSError):
        probe.connect((DOCUMENTATION_ADDRESS, 9))
    assert count_unroutable_attempts() == 1, "the kernel did not count the monitor's own attempt"
    addresses = set()
    with subprocess.Popen(sys.argv[1:]) as process:
        while process.poll() is None:
            addresses |= list_listening_addresses()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
    assert count_unroutable_attempts() == 1, "the command tried to reach an address beyond loopback"
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses), addresses
    sys.exit(process.returncode)
