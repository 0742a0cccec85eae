import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from rlcore.datasets import Source, importing, library
from rlcore.errors import UserError
from webapp.accounts.access import owner_of_dataset
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.queue import enqueue


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path / "home"))


def upload(client, answer, name="sums", header="question,answer"):
    """Uploads one row, and does the worker's part in this process."""
    file = SimpleUploadedFile("sums.csv", f"{header}\nWhat is it?,{answer}\n".encode())
    assert client.post("/datasets/upload/", {"file": file, "name": name}).status_code == 302
    job = Job.objects.latest("pk")
    job.result, job.status = importing.run_import(job.request, lambda *_: None), "finished"
    job.save()
    return job


def on_disk():
    return "".join(path.read_text(errors="replace") for path in library.root().rglob("*") if path.is_file())


@pytest.fixture
def ann(person):
    """The owner of sums@1 and sums@2."""
    client = person("ann")
    upload(client, "first-secret")
    upload(client, "second-secret")
    return client


@pytest.fixture
def run_on(vary):
    def make(source, status, **fields):
        return enqueue(f"On {source}", vary(tasks=[{"source": source}]), None, status=status, **fields)

    return make


def test_one_version_goes_with_its_original_and_its_number_is_never_used_again(ann):
    assert ann.delete("/api/datasets/Sums@2").json() == {"deleted": ["library:sums@2"], "cannot_resume": []}
    assert ("first-secret" in on_disk(), "second-secret" in on_disk()) == (True, False)
    assert library.find("sums").version == 1
    assert upload(ann, "other").result["version"] == 3
    with pytest.raises(UserError, match="sums@2 has been deleted"):
        library.find("library:sums@2")
    assert [ann.delete(f"/api/datasets/{name}").status_code for name in ("sums@2", "sums@", "*")] == [404] * 3
    assert library.numbers("sums") == [1, 3]


def test_a_version_that_an_earlier_release_saved_keeps_its_number_too(ann):
    for mark in library.root().glob("sums/*.*"):
        mark.unlink()
    ann.delete("/api/datasets/sums")
    assert upload(ann, "other").result["version"] == 3


def test_all_versions_go_with_the_uploads_that_wait(ann):
    waiting = upload(ann, "waiting-secret", header="in,out-of")
    upload(ann, "elsewhere", name="other", header="in,out-of")
    assert "problem" in waiting.result
    assert ann.delete("/api/datasets/sums").json()["deleted"] == ["library:sums@1", "library:sums@2"]
    assert "secret" not in on_disk() + str(list(Job.objects.values()))
    assert "elsewhere" in on_disk()
    first = Job.objects.earliest("pk").pk
    assert ann.get(f"/api/imports/{first}").json()["dataset"] is None
    assert ann.get(f"/datasets/imports/{first}/")["Location"] == "/datasets/"


def test_one_version_takes_a_waiting_copy_of_its_file_and_leaves_the_next_versions(ann):
    upload(ann, "next", header="in,out-of")
    copy = SimpleUploadedFile("again.csv", b"question,answer\nWhat is it?,first-secret\n")
    ann.post("/datasets/upload/", {"file": copy, "name": "sums"})
    assert "goes too: again.csv." in ann.get("/datasets/sums/delete/?version=1").text
    ann.post("/datasets/sums/delete/", {"version": 1})
    assert ("first-secret" in on_disk(), "next" in on_disk()) == (False, True)


def test_it_stays_its_owners_until_the_last_version_goes(ann, person):
    bob, vera = person("bob"), person("vera", "viewer")
    ann.delete("/api/datasets/sums@1")
    assert [each.delete("/api/datasets/sums@2").status_code for each in (bob, vera)] == [403, 403]
    assert person("cat", "administrator").delete("/api/datasets/sums").status_code == 200
    upload(bob, "his")
    assert owner_of_dataset("sums") == bob.user
    assert ann.delete("/api/datasets/sums").status_code == 403


def test_one_from_the_command_line_is_an_administrators_to_delete(ann, owner, tmp_path):
    ann.delete("/api/datasets/sums")
    (file := tmp_path / "a.csv").write_text("question,answer\nTwo?,2\n")
    version, _ = library.save("sums", library.origin_of(Source(str(file))))
    (version.folder / "version.json").write_text("damaged")
    assert [each.delete("/api/datasets/sums").status_code for each in (ann, owner)] == [403, 200]


@pytest.mark.parametrize("status", ["queued", "running"])
@pytest.mark.parametrize("source", ["library:Sums@2", "library:sums", "{root}/sums/2/original/0000.csv"])
def test_it_is_refused_while_a_run_needs_it(source, status, ann, run_on):
    run = run_on(source.format(root=library.root()), status)
    for name in ("sums", "sums@2"):
        refusal = ann.delete(f"/api/datasets/{name}?confirm=true")
        assert (refusal.status_code, f"run {run.pk}" in refusal.json()["error"]["message"]) == (409, True)
    page = ann.post("/datasets/sums/delete/", {"version": 2})
    assert (page.status_code, "Delete for good" in page.text) == (409, False)
    assert ann.delete("/api/datasets/sums@1").status_code == 200
    assert library.numbers("sums") == [2]


def test_an_evaluation_set_counts_and_so_does_what_was_the_latest_when_a_run_started(ann, vary, run_on):
    enqueue("With a set", vary(eval={"sets": [{"source": "library:sums@1"}]}), None)
    run_on("library:sums", "running", started_at=timezone.now())
    upload(ann, "third")
    assert [ann.delete(f"/api/datasets/sums@{number}").status_code for number in (1, 2)] == [409, 409]


def test_the_runs_that_could_not_resume_are_named_first(ann, run_on):
    stranded = [run_on("library:sums@1", status).pk for status in ("paused", "stopped", "failed")]
    for source, status in [("sums@1", "finished"), ("sums@2", "paused"), ("sums-too@1", "running")]:
        run_on(f"library:{source}", status)
    refusal = ann.delete("/api/datasets/sums@1")
    assert (refusal.status_code, refusal.json()["error"]["message"].count("run ")) == (409, 3)
    assert ann.post("/datasets/sums/delete/", {"version": 1, "stranded": stranded[:2]}).status_code == 409
    assert ann.delete("/api/datasets/sums@1?confirm=true").json()["cannot_resume"] == stranded
    assert Run.objects.count() == 6


def test_a_stale_confirmation_deletes_only_what_it_showed(ann):
    upload(ann, "third")
    assert ann.post("/datasets/sums/delete/", {"version": [1, 2]})["Location"] == "/datasets/"
    for fields in ({"version": [1, 2]}, {}):
        assert "Nothing to delete" in ann.post("/datasets/sums/delete/", fields).text
    assert library.numbers("sums") == [3]


@pytest.mark.parametrize("role", ["viewer", "member"])
def test_no_page_offers_what_only_the_owner_may_do(role, ann, person, lucky):
    waiting, run = upload(ann, "x", header="in,out-of"), enqueue("Queued", lucky, ann.user)
    ann.post("/datasets/hub/", {"source": "team/sums"})
    offers = {
        "/datasets/sums@1/": ["/delete/", "/columns/"],
        "/datasets/": ["waiting for you"],
        f"/datasets/imports/{waiting.pk}/": ["/retry/", "/discard/", "<select"],
        f"/datasets/imports/{waiting.pk + 1}/": [">Cancel<"],
        "/workers/": [f"/runs/{run.pk}/resume/"],
    }
    other = person("bob", role)
    for address, controls in offers.items():
        own, others = ann.get(address).text, other.get(address).text
        assert [(each in own, each in others) for each in controls] == [(True, False)] * len(controls)
    run.delete()
    for address, control in [
        ("/workers/", "/runs/new/"),
        ("/datasets/sums@1/", "/runs/new/"),
        ("/datasets/", "/upload/"),
    ]:
        assert (control in other.get(address).text) == (role == "member")
