"""The commands that manage accounts. They work on the state in ROLLSCOPE_HOME, with or without a server."""

import sys
from typing import Annotated, Literal

import typer

from rlcore.errors import UserError
from rlcore.units import counted

app = typer.Typer()
users = typer.Typer(no_args_is_help=True, help="Add people, and change what they may do. Run on the server.")
tokens = typer.Typer(no_args_is_help=True, help="Make and revoke API tokens. Run on the server.")
app.add_typer(users, name="user")
app.add_typer(tokens, name="token")

Role = Literal["viewer", "member", "administrator"]
Name = Annotated[str, typer.Argument(metavar="USER", help="What they sign in as.")]
Label = Annotated[str, typer.Argument(metavar="NAME", help="Where the token is used.")]
Address = Annotated[
    str | None,
    typer.Option(help="The dashboard's address. By default ROLLSCOPE_PUBLIC_URL, or http://127.0.0.1:8000."),
]


@users.command("add")
def add_user(name: Name, role: Role = "member", url: Address = None) -> None:
    """Make an account, and print the one-time link with which its owner chooses a password."""
    _set_up()
    from webapp.accounts import people

    user, path = people.invite(name, role)
    _print_link(user.username, path, url)


@users.command("list")
def list_users() -> None:
    """Print every account, with its role and status."""
    _set_up()
    from django.contrib.auth.models import User

    from webapp.accounts.people import status_of
    from webapp.accounts.roles import role_of

    everyone = list(User.objects.order_by("username"))
    width = max((len(user.username) for user in everyone), default=0)
    for user in everyone:
        print(f"{user.username:{width}}  {role_of(user).value:13}  {status_of(user)}")


@users.command("set")
def set_user(
    name: Name,
    role: Role | None = None,
    active: Annotated[bool | None, typer.Option("--activate/--deactivate", show_default=False)] = None,
) -> None:
    """Change someone's role, or whether they can sign in."""
    if role is None and active is None:
        raise UserError("Say what to change: --role, --activate or --deactivate.")
    _set_up()
    from webapp.accounts import people
    from webapp.accounts.roles import role_of

    user = people.find(name)
    people.change(user, role=role, active=active)
    print(f"{user.username}: {role_of(user).value}, {people.status_of(user)}")


@users.command("reset")
def reset_user(name: Name, url: Address = None) -> None:
    """End someone's password, sessions and tokens, and print a link for a new password."""
    _set_up()
    from webapp.accounts import people

    user = people.find(name)
    _print_link(user.username, people.reset(user), url)


@tokens.command("create")
def create_token(user: Name, name: Label) -> None:
    """Print a new token. It is not shown again."""
    _set_up()
    from webapp.accounts import people
    from webapp.accounts.tokens import make_token

    print(make_token(people.find(user), name))


@tokens.command("list")
def list_tokens(user: Name) -> None:
    """Print the names of someone's tokens, and when each was last used."""
    _set_up()
    from webapp.accounts import people
    from webapp.accounts.models import Token

    for token in Token.objects.filter(user=people.find(user)).order_by("pk"):
        used = f"last used {token.used_at:%Y-%m-%d %H:%M} UTC" if token.used_at else "never used"
        print(f"...{token.ending}  {token.name}  ({used})")


@tokens.command("revoke")
def revoke_token(user: Name, name: Label) -> None:
    """Revoke someone's tokens of this name."""
    _set_up()
    from webapp.accounts import people
    from webapp.accounts.models import Token

    person = people.find(user)
    count, _ = Token.objects.filter(user=person, name=name).delete()
    if not count:
        raise UserError(f"{person.username} has no token named {name}. See `rollscope token list {user}`.")
    print(f"Revoked {counted(count, 'token')}.")


def _set_up() -> None:
    from django.apps import apps

    from rollscope.commands.serve import set_up_django

    if not apps.ready:
        set_up_django()
    from webapp.accounts.links import owner_account

    owner_account()  # so that it can be named before the first start


def _print_link(name: str, path: str, url: str | None) -> None:
    from django.conf import settings

    print(f"Send this link to {name}. It works once, for three days.", file=sys.stderr)
    print((url or settings.PUBLIC_URL or "http://127.0.0.1:8000").rstrip("/") + path)
