"""Every route and socket, as a stranger, a viewer, another member and the owner of what it names."""

import asyncio
import json
import re
import shutil

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from asgiref.testing import ApplicationCommunicator
from django.conf import settings
from django.db import transaction
from django.http import HttpResponse
from django.test import Client
from django.urls import path, resolve

from rlcore.datasets import library
from rlcore.datasets.source import Source
from webapp import asgi, urls
from webapp.accounts import people, sockets
from webapp.accounts.rules import PUBLIC, RULES, SELF_CHECKING
from webapp.accounts.tokens import make_token
from webapp.live import consumers
from webapp.runs.doorbell import ring
from webapp.runs.models import Event, Run
from webapp.scheduler.models import Job
from webapp.scheduler.queue import enqueue

# Written apart from the product's table. What is in none of these, a viewer may read and no member post to.
FOR_ANYONE = {"sign-in", "set-password", "health", "api:openapi-view", "api:openapi-json", "/api/"}
FOR_ONESELF = {"account", "sign-out"}
FOR_ADMINISTRATORS = {"people"}
FOR_MEMBERS = {"new-run", "preview", "outline", "start-sample", "trial", "new-evaluation"}
FOR_MEMBERS |= {"dataset-upload", "dataset-hub", "dataset-from-run"}
FOR_THE_OWNER = {
    "stop",
    "pause",
    "resume",
    "extend",
    "free-checkpoint",
    "note",
    "mark",
    "delete-runs",
    "run-download-merged",
    "run-discard-merged",
}
FOR_THE_OWNER |= {"job-cancel", "dataset-retry", "dataset-discard", "dataset-remap", "dataset-delete"}
POSTED_BY_MEMBERS = {"explorer", "rescore", "rescored", "survey", "surveyed"}
POSTED_BY_THE_OWNER = {"run-about", "act-on-runs", "run-model", "run-question"}


def routes(patterns=urls.urlpatterns, prefix="/"):
    for route in patterns:
        whole = prefix + str(route.pattern)
        yield from routes(route.url_patterns, whole) if hasattr(route, "url_patterns") else [whole]


@pytest.fixture
def ann(person, indexed, lucky):
    """A member who owns the run, a dataset and the job that imported it. `paths` has every route, by name."""
    client = person("ann")
    Run.objects.update(owner=client.user)
    library.save("anns", library.origin_of(Source(lucky.tasks[0].source)))
    job = Job.objects.create(
        kind="import",
        request={"name": "anns", "source": "lucky.jsonl"},
        result={"name": "anns", "version": 1, "new": True},
        status="finished",
        owner=client.user,
    )
    client.paths = []
    for route in routes():
        values = {
            "name": "anns",
            "what": "metrics",
            "extension": "csv",
            "run_id": indexed.pk,
            "import_id": job.pk,
        }
        values["pk"] = job.pk if route.startswith(("/jobs/", "/datasets/imports/")) else indexed.pk
        address = re.sub(
            r"<(?:\w+:)?(\w+)>", lambda match, values=values: str(values.get(match[1], 1)), route
        )
        name = resolve(address).view_name if resolve(address).url_name else address
        client.paths.append((name, f"{address}?runs={indexed.pk}" if name == "delete-runs" else address))
    yield client
    shutil.rmtree(library.root() / "anns")


def is_refused(client, method, address, run):
    """Whatever it does is undone."""
    with transaction.atomic():
        if method == "GET":
            response = client.get(address)
        elif address.startswith("/api/"):
            response = client.generic(method, address, "{}", "application/json")
        else:
            response = client.post(address, {"runs": run.pk, "action": "archive", "merge": "1"})
        transaction.set_rollback(True)
    return response.status_code in (401, 403) or response.get("Location", "").startswith("/sign-in/")


def test_every_route_has_a_rule(ann):
    names = {name for name, address in ann.paths if not address[1:].startswith(SELF_CHECKING)}
    assert names == set(RULES) | PUBLIC


@pytest.mark.parametrize("who", ["stranger", "viewer", "member", "ann"])
def test_every_page_and_download(who, ann, person, indexed):
    client = Client() if who == "stranger" else ann if who == "ann" else person("bob", who)
    closed = FOR_ADMINISTRATORS | (FOR_MEMBERS if who == "viewer" else set())
    closed |= set() if who == "ann" else FOR_THE_OWNER
    posted = FOR_ONESELF | FOR_MEMBERS | FOR_THE_OWNER | (POSTED_BY_THE_OWNER if who == "ann" else set())
    posted |= set() if who == "viewer" else POSTED_BY_MEMBERS
    wrong = []
    for name, address in ann.paths:
        if name in FOR_ANYONE or address.startswith("/api/"):
            continue
        for method, is_open in [("GET", name not in closed), ("POST", name in posted - closed)]:
            if method == "POST" and is_open and name in ("sign-out", "delete-runs"):
                continue  # no rollback undoes these
            if is_refused(client, method, address, indexed) == (is_open and who != "stranger"):
                wrong.append((method, address))
    assert wrong == []


@pytest.mark.parametrize("who", ["stranger", "viewer", "member"])
def test_every_route_of_the_api_by_session_and_by_token(who, ann, person, indexed):
    clients = [Client(), Client(headers={"Authorization": "Bearer rollscope_unknown"})]
    if who != "stranger":
        browser = person("bob", who)
        clients = [browser, Client(headers={"Authorization": f"Bearer {make_token(browser.user, 'test')}"})]
    owners = Client(headers={"Authorization": f"Bearer {make_token(ann.user, 'test')}"})
    wrong, changes = [], 0
    for name, address in ann.paths:
        if name in FOR_ANYONE or not address.startswith("/api/"):
            continue
        for method in clients[0].options(address)["Allow"].split(", "):
            is_anns = method != "GET" and address.startswith(f"/api/runs/{indexed.pk}")
            refused = (
                who == "stranger"
                or is_anns
                or (method == "DELETE" and "/datasets/" in address)
                or (who == "viewer" and method != "GET")
            )
            wrong += [
                (method, address) for each in clients if is_refused(each, method, address, indexed) != refused
            ]
            if is_anns:
                changes += 1
                assert not is_refused(owners, method, address, indexed)
    assert wrong == []
    assert changes >= 4


def test_a_route_with_no_rule_is_for_administrators(person, settings):
    class Routes:
        urlpatterns = (*urls.urlpatterns, path("new/", lambda request: HttpResponse(), name="new"))
        handler403 = urls.handler403

    settings.ROOT_URLCONF = Routes
    visitors = [Client(), person("bob"), person("cat", "administrator")]
    assert [visitor.get("/new/").status_code for visitor in visitors] == [302, 403, 200]


def test_another_member_builds_on_a_run_and_changes_nothing_of_it(ann, person, indexed, lucky):
    bob = person("bob")
    own = enqueue("Bob's", lucky, bob.user)
    both = {"runs": [own.pk, indexed.pk]}
    assert bob.post("/runs/selection/", both | {"action": "compare"}).status_code == 302
    refusal = bob.post("/runs/selection/", both | {"action": "archive"})
    assert "The run Lucky &lt;i&gt;run&lt;/i&gt; belongs to ann" in refusal.text
    assert bob.post("/runs/delete/", both).status_code == 403
    assert Run.existing().filter(archived=False).count() == 2

    question = {"question": "Lucky?", "step": indexed.step, "max_tokens": 4}
    assert bob.post(f"/runs/{indexed.pk}/model/", question).status_code == 302
    assert person("eve", "viewer").post(f"/runs/{indexed.pk}/model/", question).status_code == 403
    assert "belongs to ann" in bob.post("/datasets/hub/", {"source": "team/x", "name": "Anns"}).text
    assert bob.post("/datasets/hub/", {"source": "team/x", "name": "bobs"}).status_code == 302
    assert "belongs to bob" in ann.post("/datasets/hub/", {"source": "team/x", "name": "bobs"}).text
    assert sorted(Job.objects.filter(owner=bob.user).values_list("kind", flat=True)) == ["ask", "import"]

    assert "data-may-change" not in bob.get(f"/runs/{indexed.pk}/").text
    assert "data-may-change" in ann.get(f"/runs/{indexed.pk}/").text
    assert (
        person("cat", "administrator").post("/runs/selection/", both | {"action": "archive"}).status_code
        == 302
    )
    assert not Run.existing().filter(archived=False).exists()


async def connect(client, address, origin="http://localhost:8000", host="localhost:8000", query=""):
    """The socket, or None if it is refused."""
    cookie = client.cookies.get(settings.SESSION_COOKIE_NAME)
    headers = {"host": host, "origin": origin, "cookie": f"{cookie.key}={cookie.value}" if cookie else ""}
    scope = {"type": "websocket", "path": address, "query_string": query.encode()}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
    socket = ApplicationCommunicator(asgi.application, scope)
    await socket.send_input({"type": "websocket.connect"})
    if (await socket.receive_output(30))["type"] == "websocket.accept":
        return socket
    await hang_up(socket)
    return None


async def hang_up(socket):
    await socket.send_input({"type": "websocket.disconnect", "code": 1000})
    await socket.wait(30)


async def until(socket, wanted):
    while not wanted(output := await socket.receive_output(30)):
        pass
    return output


@pytest.mark.django_db(transaction=True)
def test_every_socket_is_for_those_signed_in_and_closes_when_they_no_longer_are(person, indexed, monkeypatch):
    monkeypatch.setattr(sockets, "RECHECK_SECONDS", 0.02)
    viewer, member, forgetful, stays = (person(*each) for each in [("v", "viewer"), ("m",), ("f",), ("s",)])
    back = person("b")
    endings = {
        back: lambda: [people.change(back.user, active=active) for active in (False, True)],
        viewer: lambda: viewer.post("/sign-out/"),
        member: lambda: people.change(member.user, active=False),
        forgetful: lambda: people.reset(forgetful.user),
    }
    addresses = [
        re.sub("<.*?>", str(indexed.pk), each) for each in routes(asgi.sockets.routes) if each != "/"
    ]
    assert addresses

    async def walk():
        for address in addresses:
            assert not await connect(Client(), address)
            assert not await connect(stays, address, origin="http://localhost:9000")
            assert not await connect(stays, address, origin="http://rebound.test", host="rebound.test")
        kept = await connect(stays, addresses[0])
        for client, end in endings.items():
            opened = [await connect(client, address) for address in addresses]
            await sync_to_async(end)()
            for address, socket in zip(addresses, opened, strict=True):
                closing = await until(socket, lambda output: output["type"] == "websocket.close")
                assert closing["code"] == sockets.SIGNED_OUT
                assert not await connect(client, address)
        await kept.send_input({"type": "websocket.receive", "text": '{"charts": null}'})
        await until(kept, lambda output: output["text"].startswith('{"charts"'))
        await hang_up(kept)

    async_to_sync(walk)()


@pytest.mark.django_db(transaction=True)
def test_sockets_share_a_feed_and_each_hears_of_the_last_event_once(person, indexed, settings):
    settings.POLL_SECONDS = 0
    viewer, last = person("v", "viewer"), indexed.seq
    step = indexed.events.filter(kind="step").first()

    def add(seq):
        Event.objects.create(run=indexed, seq=seq, kind="step", step=seq, data=step.data)
        Run.objects.update(seq=seq)
        ring(indexed.pk)

    async def watch(socket):
        seen = []
        while last + 3 not in seen:
            if seq := json.loads((await socket.receive_output(30))["text"]).get("seq"):
                seen.append(seq)
        return seen

    async def scenario():
        watchers, opened = [], []
        for index in range(5):
            opened.append(await connect(viewer, f"/ws/runs/{indexed.pk}/", query="overview"))
            watchers.append(asyncio.create_task(watch(opened[-1])))
            if index >= 2:
                await sync_to_async(add)(last + index - 1)
        for seen in await asyncio.gather(*watchers):
            assert seen == sorted(set(seen))
        [shared] = consumers._broadcasts.values()
        assert len(shared.subscribers) == len(opened)
        for socket in opened:
            await hang_up(socket)
        await asyncio.sleep(0)
        assert not consumers._broadcasts

    async_to_sync(scenario)()
