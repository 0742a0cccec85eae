import json
import os
import subprocess
import sys

import pytest

from rlcore.errors import UserError
from webapp.public import public_address

PROBE = """
import django, json
django.setup()
from django.core.management import call_command
from django.test import Client
from webapp.accounts.sockets import _is_our_origin

call_command("check", "--deploy", "--fail-level", "WARNING", stdout=open("/dev/null", "w"))
proxied = {"X-Forwarded-Proto": "https", "Host": "rollscope.test:8443"}
plain, page = (Client().get("/runs/", headers=headers) for headers in ({"Host": "localhost"}, proxied))
print(json.dumps({
    "plain": plain["Location"],
    "proxied": [page["Location"], "Strict-Transport-Security" in page],
    "other host": Client().get("/runs/", headers=proxied | {"Host": "other.test"}).status_code,
    "sockets": [
        _is_our_origin({b"origin": scheme + b"://rollscope.test:8443", b"host": b"rollscope.test:8443"})
        for scheme in (b"https", b"http")
    ],
}))
"""


def test_one_variable_makes_it_fit_to_deploy(tmp_path):
    variables = {"ROLLSCOPE_PUBLIC_URL": "https://Rollscope.test:8443/", "ROLLSCOPE_HOME": str(tmp_path)}
    environment = os.environ | variables | {"DJANGO_SETTINGS_MODULE": "webapp.settings"}
    assert json.loads(subprocess.check_output([sys.executable, "-c", PROBE], env=environment)) == {
        "plain": "https://rollscope.test:8443/runs/",
        "proxied": ["/sign-in/?next=/runs/", True],
        "other host": 400,
        "sockets": [True, False],
    }
    assert (tmp_path / "secret-key").stat().st_mode & 0o077 == 0


def test_the_public_url_is_an_origin(monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_PUBLIC_URL", "https://rollscope.test:443")
    assert public_address() == ("https://rollscope.test", "rollscope.test")
    for wrong in ("rollscope.test", "https://rollscope.test/rl", "https://ann:pw@rollscope.test"):
        monkeypatch.setenv("ROLLSCOPE_PUBLIC_URL", wrong)
        with pytest.raises(UserError, match="Write it as"):
            public_address()


def test_a_tls_proxy_works_without_the_variable_too_and_scripts_are_only_ours(db, client):
    response = client.get("/sign-in/", headers={"X-Forwarded-Proto": "https"})
    assert response.wsgi_request.is_secure()  # or the origin of every form would be refused
    for each in (response, client.get("/nothing/")):
        assert "default-src 'none'; script-src 'self';" in each["Content-Security-Policy"]
