"""How HTTP clients connect: past any proxy to this machine, and within the limit on open files."""

import ipaddress
import resource
import socket
from contextlib import suppress
from typing import Any

import httpx2
import psutil

_MOST_FILES = 65_536
_LOCAL_NAMES = ("localhost", "localhost.localdomain", "ip6-localhost", "ip6-loopback")


def proxy_options(url: str | httpx2.URL) -> dict[str, Any]:
    """The options with which a client of `url` uses the environment's proxy only for another machine.

    A proxy has a loopback of its own, and would see the key.
    """
    # The context is made here, since a client that ignores the environment ignores SSL_CERT_FILE too.
    return {"trust_env": not is_loopback(url), "verify": httpx2.create_ssl_context()}


def is_loopback(url: str | httpx2.URL) -> bool:
    """Whether the address names this machine. No name is looked up."""
    with suppress(httpx2.InvalidURL, OSError, ValueError):
        host = httpx2.URL(url).host.removesuffix(".")
        if host in (*_LOCAL_NAMES, socket.gethostname().lower()) or host.endswith(".localhost"):
            return True
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))  # also 127.1
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their address
    return False


def raise_file_limit() -> None:
    """Let this process open as many files as the system allows. The usual default is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):  # macOS has a lower limit that it does not report
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def affordable_connections(wanted: int) -> int:
    """How many to open at once: at most half of the files that the process may still open."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # 256 on macOS
    return max(1, min(wanted, (limit - psutil.Process().num_fds()) // 2))
