"""The operator's servers.toml, and the addresses that a config may hold."""

import pytest

from rlcore.config import validate
from rlcore.config.servers import available, resolve
from rlcore.errors import ConfigError, UserError
from rlcore.system.home import SERVERS, private_home
from tests.support.servers import configure

KEY = "k3y0f7h1s7e570nly0123456"
ADDRESS = "http://127.0.0.1:1/mcp"


def test_menus_get_only_the_names_and_descriptions_of_sound_servers():
    assert available("mcp") == {}
    configure(
        search={"kind": "mcp", "address": "${UNSET}", "description": "The wiki."},
        broken={"kind": "mcp"},
        game={"kind": "openenv", "address": ADDRESS},
    )
    assert (available("mcp"), available("openenv")) == ({"server:search": "The wiki."}, {"server:game": ""})
    assert (private_home() / SERVERS).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'[notes]\nkind = "mcp"\naddress = "{ADDRESS}"', "Did you mean server:notes"),
        (f'[note]\nkind = "openenv"\naddress = "{ADDRESS}"', "Name it as the environment"),
        ('[note]\nkind = "mcp"\naddress = "${NOT_SET_HERE}"', "variable NOT_SET_HERE"),
        (f'[note]\nkind = "mcp"\naddress = "ws://{KEY}"', "must start with http"),
        (f'[note]\nkind = "mcp"\ncommand = "run {KEY}"', "mistake at note.command"),
        (f'[note]\nkind = "mcp"\naddress = "{ADDRESS}"\nshared = true', "shared does not apply"),
        (f'[note]\nkind = "mcp"\naddress = "{ADDRESS}"\nheaders = {{a = "{KEY}\\n"}}', "line break"),
        (f"[note]\nkey = {KEY}", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_without_quoting_the_file(text, words):
    (private_home() / SERVERS).write_text(text)
    with pytest.raises(UserError, match=words) as raised:
        resolve("server:note", "mcp")
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    "table", [{"address": f"{ADDRESS}?key={KEY}"}, {"address": ADDRESS, "headers": {"X-Api-Key": KEY}}]
)
def test_a_key_that_is_written_in_the_file_is_hidden_too(table):
    configure(notes={"kind": "mcp", **table})
    server = resolve("server:notes", "mcp")
    assert KEY not in f"{server!r} {server} {server.hide(KEY)} {server.explain(OSError(KEY))}"


@pytest.mark.parametrize("setting", ["tools", "environment", "agent"])
def test_a_config_takes_no_address_with_a_key(setting):
    for address in (f"http://me:{KEY}@localhost", f"{ADDRESS}?key={KEY}", f"HTTP://localhost/{KEY}/mcp"):
        with pytest.raises(ConfigError, match=r"servers\.toml") as raised:
            validate({"model": {"name": "a/b"}, "tasks": [{"source": "arithmetic_chain", setting: address}]})
        assert KEY not in str(raised.value)
