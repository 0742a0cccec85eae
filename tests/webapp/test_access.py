import subprocess
import sys
import time

import pytest
from asgiref.sync import async_to_sync
from asgiref.testing import ApplicationCommunicator
from django.conf import settings
from django.core.management import call_command
from django.test import Client

from webapp.accounts.links import owner_link
from webapp.asgi import application


@pytest.mark.django_db
def test_only_a_fresh_whole_link_signs_in(client, monkeypatch):
    now = time.time()
    with monkeypatch.context() as past:
        past.setattr(time, "time", lambda: now - 13 * 3600)
        expired = owner_link()
    for link in (expired, owner_link()[:-1]):
        assert client.get(link).status_code == 403
    assert client.get(owner_link(), follow=True).redirect_chain == [("/runs/", 302)]
    client.post("/sign-out/")
    assert client.get("/runs/").status_code == 302


def test_a_post_needs_its_csrf_token(indexed):
    client = Client(enforce_csrf_checks=True)
    client.get(owner_link())
    assert client.post(f"/runs/{indexed.pk}/stop/").status_code == 403


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("signed_in", "origin", "path", "answer"),
    [
        (True, "http://localhost:8000", "{pk}/", "websocket.accept"),
        (False, "http://localhost:8000", "{pk}/", "websocket.close"),
        (True, "http://elsewhere.test", "{pk}/", "websocket.close"),
        (True, "http://localhost:9000", "{pk}/", "websocket.close"),
        (True, "null", "{pk}/", "websocket.close"),
        (True, "http://localhost:8000", "999999/", "websocket.close"),
        (True, "http://localhost:8000", "other", "websocket.close"),
    ],
)
def test_a_socket_needs_sign_in_and_our_origin(signed_in, origin, path, answer, indexed, owner):
    cookie = f"{settings.SESSION_COOKIE_NAME}={owner.session.session_key if signed_in else ''}"
    headers = [(b"host", b"localhost:8000"), (b"origin", origin.encode()), (b"cookie", cookie.encode())]
    scope = {
        "type": "websocket",
        "path": "/ws/runs/" + path.format(pk=indexed.pk),
        "headers": headers,
        "query_string": b"",
    }

    async def connect():
        socket = ApplicationCommunicator(application, scope)
        await socket.send_input({"type": "websocket.connect"})
        reply = await socket.receive_output(30)
        await socket.send_input({"type": "websocket.disconnect", "code": 1000})
        await socket.wait(30)
        return reply["type"]

    assert async_to_sync(connect)() == answer


def test_the_web_process_imports_neither_torch_nor_transformers():
    code = "import sys, webapp.asgi, webapp.urls; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.django_db
def test_the_migrations_match_the_models():
    call_command("makemigrations", "--check", "--dry-run")
