"""API tokens, used sign-in links and recent tries at passwords."""

from django.conf import settings
from django.db import models


class Token(models.Model):
    """A personal API token. Its secret is shown once and not kept."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=80)
    digest = models.CharField(max_length=64, unique=True)
    ending = models.CharField(max_length=4)  # of the secret, to tell tokens apart
    created_at = models.DateTimeField(auto_now_add=True)
    used_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name


class SpentLink(models.Model):
    """One of the owner's sign-in links that has been used."""

    nonce = models.CharField(max_length=32, unique=True)

    def __str__(self) -> str:
        return self.nonce


class Guess(models.Model):
    """A recent try at a password that has not been found right."""

    account = models.CharField(max_length=64, db_index=True)  # hashed, as people type passwords there
    address = models.CharField(max_length=64, db_index=True)
    at = models.DateTimeField(auto_now_add=True, db_index=True)

    def __str__(self) -> str:
        return f"from {self.address}"
