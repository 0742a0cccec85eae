import hashlib
import json

import pytest
from asgiref.sync import async_to_sync
from asgiref.testing import ApplicationCommunicator
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils.html import escape

from rlcore.datasets import Source, library
from tests.support.downloads import downloaded
from tests.support.tables import xlsx
from tests.support.uploads import finish, upload
from tests.support.workers import run_queued_jobs
from webapp.accounts.tokens import make_token
from webapp.asgi import application
from webapp.scheduler.models import Job

MARKUP = "<script>alert(1)</script>"


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path))


@pytest.fixture
def version(tmp_path):
    rows = [{"question": f"{MARKUP} {i % 30}", "answer": MARKUP, MARKUP: 1} for i in range(140)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return library.save("sums", library.origin_of(Source(str(tmp_path / "a.jsonl"))))[0]


def test_an_upload_becomes_a_version_whose_columns_can_be_corrected(owner):
    assert "Bring your own problems" in owner.get("/datasets/").text
    started = upload(owner, "My Sums.csv", "question,answer,gold\nTwo?,2,007\n")
    assert 'hx-get="/jobs/' in owner.get(started.url).text
    assert "is being imported" in owner.get("/datasets/").text
    page = finish(owner, started)
    assert page.redirect_chain == [("/datasets/my-sums@1/", 302)]
    assert "/runs/new/?source=library:my-sums@1" in page.text
    page = finish(owner, owner.post("/datasets/my-sums@1/columns/", {"reference_column": "gold"}))
    assert (page.context["version"].version, page.context["rows"][0]["problem"].reference) == (2, "007")
    page = finish(owner, owner.post("/datasets/my-sums@2/columns/", {"reference_column": ""}))
    assert page.context["version"].version == 1
    assert "no new one was made" in page.text
    assert not list(library.root().glob(".*/"))


def test_an_unknown_layout_asks_for_the_columns_without_a_second_upload(owner):
    started = upload(owner, "a.csv", f"in,{MARKUP}\nTwo?,{MARKUP}\n")
    page = finish(owner, started).text
    assert "Choose the columns" in page
    assert MARKUP not in page
    assert started.url in owner.get("/datasets/").text
    again = owner.post(f"{started.url}retry/", {"prompt_column": "in", "reference_column": "none"})
    assert finish(owner, again).context["summary"].suits == "judge"
    assert started.url not in owner.get("/datasets/").text


def test_rows_for_an_environment_need_no_prompt_and_are_shown_by_their_columns(owner):
    started = upload(owner, "a.csv", f"seed,level\n1,{MARKUP}\n2,easy\n")
    assert "an environment or an agent supplies the prompt" in finish(owner, started).text
    page = finish(owner, owner.post(f"{started.url}retry/", {"prompt_column": "none"})).text
    assert "seed: 2, level: easy" in page
    assert MARKUP not in page


def test_a_workbook_asks_for_its_sheet_and_decimal_mark_and_both_can_be_changed(owner):
    book = xlsx(
        Old=[["question", "answer"], ["a", 1]], New=[["Sums"], ["question", "answer"], ["b", "1,125"]]
    )
    started = owner.post("/datasets/upload/", {"file": SimpleUploadedFile("a.xlsx", book)})
    assert '<option value="New"' in finish(owner, started).text
    assert "choose how to read it" in owner.get("/datasets/").text
    again = owner.post(f"{started.url}retry/", {"sheet": "New"})
    assert "could be 1.125 or 1125" in finish(owner, again).text
    page = finish(owner, owner.post(f"{again.url}retry/", {"decimal": "comma"}))
    assert page.context["rows"][0]["problem"].reference == "1.125"
    assert "<dt>Sheet</dt><dd>New (not read: Old)</dd><dt>Header row</dt><dd>2</dd>" in page.text
    page = finish(owner, owner.post("/datasets/a@1/columns/", {"sheet": "Old", "decimal": ""}))
    assert (page.context["rows"][0]["problem"].question, page.context["version"].read_as.decimal) == (
        "a",
        None,
    )


def test_the_api_asks_for_a_setting_and_takes_it_without_the_file(owner):
    def imported(**fields):
        started = owner.post("/api/datasets", fields).json()
        run_queued_jobs("test")
        return owner.get(f"/api/imports/{started['id']}").json()

    file = SimpleUploadedFile(
        "a.csv", "Quiz\ntopic;ask;A;B;C;D;answer\nCafé;Which?;w;x;y;z;1\n".encode("cp1252")
    )
    asked = imported(file=file, prompt_column="ask", encoding="cp1252")
    assert (asked["status"], asked["setting"], asked["options"]) == ("failed", "first_option", ["0", "1"])
    assert owner.post("/api/datasets", {"retry": asked["id"], "first_option": "2"}).status_code == 422
    dataset = imported(retry=asked["id"], first_option="0")["dataset"]
    reading = dataset["reading"]
    assert (reading["encoding"], reading["header_row"], dataset["first_option"]) == ("cp1252", 2, 0)
    assert owner.get("/api/datasets/a/rows").json()["items"][0]["reference"] == "B"


def test_the_page_shows_a_prefill_and_builds_a_prompt_from_a_format(owner):
    turns = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "Let me think"}]
    row = {"prompt": turns, "answer": 3, "topic": "Sums", "nums": "1 2"}
    page = finish(owner, upload(owner, "a.jsonl", json.dumps(row)))
    assert page.context["rows"][0]["messages"] == turns[:1]  # with no instruction of ours, as in a run
    assert ">Let me think</pre>" in page.text
    page = finish(owner, owner.post("/datasets/a@1/columns/", {"prompt_format": "{topic}\r\nAdd {nums}"}))
    assert page.context["rows"][0]["problem"].question == "Sums\nAdd 1 2"


def test_a_failed_import_is_tried_again_in_another_encoding(owner):
    file = SimpleUploadedFile("a.csv", "question,answer\nŹdźbło?,1\n".encode("cp1250"))
    started = owner.post("/datasets/upload/", {"file": file, "encoding": "utf-8"})
    page = finish(owner, started).text
    assert "not utf-8 text" in page
    assert 'name="encoding" value="utf-8"' in page
    page = finish(owner, owner.post(f"{started.url}retry/", {"encoding": "cp1250"}))
    assert page.context["rows"][0]["problem"].question == "Źdźbło?"


def test_a_failed_import_says_why_and_can_be_discarded(owner):
    started = upload(owner, "kto.jsonl", '{"prompt": "a", "completion": "b", "label": true}')
    assert "kto.jsonl holds unpaired preference data" in finish(owner, started).text
    owner.post(f"{started.url}discard/")
    assert "no longer waiting" in owner.get(started.url).text
    assert not list(library.root().iterdir())


def test_pairs_are_shown_side_by_side_with_their_notes(owner):
    text = f"ask,good,bad\n{MARKUP},{MARKUP},no\nTwo?,,{MARKUP}\nThree?,yes,no\nThree?,no,no\n"
    named = {"prompt_column": "ask", "chosen_column": "good", "rejected_column": "bad"}
    page = finish(owner, upload(owner, "votes.csv", text, **named))
    assert "/runs/new/?recipe=reward-model&amp;source=library:votes@1" in page.text
    assert "explicit prompt, text" in page.text
    assert "longer in <b>67%</b>" in page.text
    assert (MARKUP in page.text, page.text.count(escape(MARKUP))) == (False, 3)
    for order, lines in (("noted", [3]), ("longest", [2, 3, 4]), ("x", [2, 3, 4])):
        rows = owner.get(f"/datasets/votes@1/?order={order}").context["rows"]
        assert [row["line"] for row in rows] == lines
    assert rows[1]["notes"] == ["the chosen reply is empty"]
    assert "the two replies are the same" in owner.get("/datasets/votes@1/skipped/").text


def test_a_run_is_saved_as_the_pairs_that_it_downloads(indexed, owner):
    assert f"/datasets/runs/{indexed.pk}/" in owner.get(f"/runs/{indexed.pk}/").text
    version = finish(owner, owner.post(f"/datasets/runs/{indexed.pk}/")).context["version"]
    assert (version.name, version.summary.holds) == (f"lucky-i-run-i-{indexed.pk}-pairs", "pairs")
    download = downloaded(owner.get(f"/runs/{indexed.pk}/export/preferences.jsonl"))
    assert b"".join(version.open().canonical()).decode() == download
    assert not list(library.root().glob(".*/"))


def test_a_bad_form_starts_nothing(owner):
    for source in ("/etc/passwd", "../a", "http://localhost/a", "library:a", "plugin:a", "a/tasks.py:fn"):
        assert "Write the id as owner/name" in owner.post("/datasets/hub/", {"source": source}).text
    assert "cannot name a dataset" in owner.post("/datasets/hub/", {"source": "a/b", "name": "../c"}).text
    assert "Choose a file" in owner.post("/datasets/upload/").text
    assert not Job.objects.exists()
    owner.post("/datasets/hub/", {"source": "team/GSM8K", "subset": "main", "split": "test"})
    request = {"name": "gsm8k-test", "source": "team/GSM8K", "subset": "main", "split": "test"}
    assert Job.objects.get().request == request


def test_rows_and_skipped_rows_are_paged_and_stay_text(version, owner):
    rows = owner.get("/datasets/sums@1/?page=2&template=boxed")
    assert [row["line"] for row in rows.context["rows"]] == list(range(21, 31))
    assert "\\boxed{}" in rows.text
    assert "\\boxed{}" not in owner.get("/datasets/sums@1/?template=nonsense&order=longest&page=x").text
    skipped = owner.get("/datasets/sums@1/skipped/?page=2")
    assert [row.line for row in skipped.context["rows"]] == list(range(131, 141))
    for page in (rows.text, skipped.text):
        assert (escape(MARKUP) in page, MARKUP in page, version.summary.sha256 in page) == (True, False, True)
    assert owner.get("/datasets/sums@2/").status_code == 404


def test_the_download_is_what_the_hash_is_of(version, owner):
    response = owner.get("/datasets/sums@1/rows.jsonl")

    async def body():
        return b"".join([block async for block in response.streaming_content])

    assert hashlib.sha256(async_to_sync(body)()).hexdigest() == version.summary.sha256


@pytest.mark.django_db
@pytest.mark.parametrize("path", ["sums@1/", "sums@1/rows.jsonl", "upload/", "hub/", "imports/1/"])
def test_the_pages_need_sign_in(path, client):
    assert client.get(f"/datasets/{path}").url.startswith("/sign-in/")


@pytest.mark.parametrize(
    ("path", "known_by", "length", "message"),
    [
        ("/datasets/upload/", "cookie", b"2100000000", b"limit of 2 GB"),
        ("/api/datasets", "authorization", b"2100000000", b"limit of 2 GB"),
        ("/api/datasets", None, b"16000001", b"Only a member"),
        ("/sign-in/", None, None, b"limit of 16 MB"),
    ],
)
@pytest.mark.django_db(transaction=True)
def test_an_oversize_request_is_refused_before_its_end(path, known_by, length, message, owner):
    proofs = {
        "cookie": "; ".join(f"{name}={cookie.value}" for name, cookie in owner.cookies.items()),
        "authorization": f"Bearer {make_token(User.objects.get(), 'test')}",
    }
    headers = [(known_by.encode(), proofs[known_by].encode())] if known_by else []
    headers += [(b"content-length", length)] if length else []
    body = b"" if length else b"x" * 16_000_001  # in chunks

    async def exchange():
        scope = {"type": "http", "method": "POST", "path": path, "headers": headers}
        connection = ApplicationCommunicator(application, scope)
        await connection.send_input({"type": "http.request", "body": body, "more_body": True})
        return await connection.receive_output(30), await connection.receive_output(30)

    start, reply = async_to_sync(exchange)()
    assert (start["status"], message in reply["body"]) == (413, True)
