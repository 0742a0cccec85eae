import pytest
from django.contrib.auth.models import User
from django.test import Client

from webapp.accounts.roles import flags_of

PASSWORD = "plum tree ladder"


@pytest.fixture(autouse=True)
def _quick_hashes(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]


@pytest.fixture
def person(db):
    """Makes an account, and returns a browser in which it is signed in. Its `user` is the account."""

    def make(name, role="member"):
        client = Client(headers={"Accept": "text/html"})
        client.user = User.objects.create_user(name, password=PASSWORD, **flags_of(role))
        client.force_login(client.user)
        return client

    return make
