"""ROLLSCOPE_PUBLIC_URL: the address at which people reach the dashboard through a proxy."""

import os
import re

from rlcore.errors import UserError

_URL = re.compile(r"(https?)://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?")


def public_address() -> tuple[str, str]:
    """The origin as a browser writes it, and its host. Both are empty when there is no proxy."""
    if not (given := os.environ.get("ROLLSCOPE_PUBLIC_URL", "").strip()):
        return "", ""
    if not (match := _URL.fullmatch(given.lower())):
        raise UserError(
            "ROLLSCOPE_PUBLIC_URL is not valid. Write it as https://rollscope.example.org, with a port if "
            "it needs one and with no path."
        )
    scheme, host, port = match.groups("")
    return f"{scheme}://{host}{'' if port == {'http': ':80', 'https': ':443'}[scheme] else port}", host
