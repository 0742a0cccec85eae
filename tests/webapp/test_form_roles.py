"""The pages that start something offer a role only what it may use."""

import re

import pytest
from django.contrib.auth.models import User

from webapp.accounts.roles import flags_of
from webapp.scheduler.queue import enqueue

PAGES = ("/runs/new/", "/runs/new/?clone={}", "/evaluations/new/?run={}", "/verifiers/")


@pytest.mark.parametrize("path", PAGES)
def test_a_member_may_follow_every_link_and_a_viewer_gets_no_form(path, client, db, lucky):
    path = path.format(enqueue("another's", lucky, None).pk)
    client.force_login(User.objects.create_user("ann", **flags_of("member")))
    links = set(re.findall(r'<a [^>]*href="(/[^"?]*)', client.get(path).text))
    assert {client.get(link, follow=True).status_code for link in links} == {200}
    client.force_login(User.objects.create_user("vic", **flags_of("viewer")))
    assert client.get(path).status_code == 403
