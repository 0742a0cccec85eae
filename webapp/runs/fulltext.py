"""The database's own full-text index of rollouts: FTS5 on SQLite, GIN on PostgreSQL.

Rows are wide, so SQLite cannot visit a million of them to test a filter. There, each rollout is also
indexed under made-up words for its run, task, outcome and so on, and the index intersects them all.
A change to what is indexed needs a migration that calls `uninstall` and `install`.
"""

from django.db.backends.base.base import BaseDatabaseWrapper

TABLE = "runs_rollout_search"
MARK = "\ue000"  # starts each made-up word; a private-use character, which FTS5 takes for a letter
_BINS, _WIDEST = 16, 64  # reward bins in each unit, and on each side of zero

# Without punctuation, PostgreSQL splits words as FTS5 does, and does not skip what looks like a tag.
# In some locales, the symbols are not punctuation.
POSTGRES_WORDS = "regexp_replace({}, '[[:punct:]<>$+=^`|~]+', ' ', 'g')"
_POSTGRES_TEXT = "left(coalesce(searched, text) || ' ' || question, 150000)"  # a tsvector holds 1 MB
POSTGRES_VECTOR = f"to_tsvector('simple', {POSTGRES_WORDS.format(_POSTGRES_TEXT)})"
POSTGRES_TAGS = "string_to_array(tags, ' ')"

_FACETS = (
    "''",
    "'t' || hex({row}.task)",
    "'c' || ifnull({row}.correct, 'none')",
    "'f' || hex({row}.finish_reason)",
    "'r' || {row}.repetitive",
    f"'w' || ifnull(CAST(max(-{_WIDEST}, min({_WIDEST}, {{row}}.reward * {_BINS})) AS INTEGER)"
    f" + {_WIDEST}, '')",
)
_COLUMNS = "rowid, question, text, facets"


def facet(run_id: int, letter: str = "", value: object = "") -> str:
    """One of the made-up words, as `_FACETS` writes them."""
    return f'"{MARK}{run_id}{letter}{value}"'


def reward_bin(reward: float) -> int:
    return int(max(-_WIDEST, min(_WIDEST, reward * _BINS))) + _WIDEST


def install(connection: BaseDatabaseWrapper) -> None:
    """Index the rollouts that there are, and from now on every change to them."""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(f"CREATE INDEX {TABLE} ON runs_rollout USING gin (({POSTGRES_VECTOR}))")
            cursor.execute(
                f"CREATE INDEX {TABLE}_tags ON runs_rollout USING gin (({POSTGRES_TAGS}))"
                " WHERE tags IS NOT NULL"
            )
            return
        cursor.execute(
            f"CREATE VIRTUAL TABLE {TABLE} USING fts5(question, text, facets, content='', columnsize=0,"
            " tokenize='unicode61 remove_diacritics 0')"
        )
        cursor.execute(f"INSERT INTO {TABLE}({_COLUMNS}) SELECT {_values('r')} FROM runs_rollout r")
        add = f"INSERT INTO {TABLE}({_COLUMNS}) VALUES ({_values('new')});"
        drop = f"INSERT INTO {TABLE}({TABLE}, {_COLUMNS}) VALUES ('delete', {_values('old')});"
        for change, body in {"insert": add, "delete": drop, "update": drop + add}.items():
            cursor.execute(f"CREATE TRIGGER {TABLE}_{change} AFTER {change} ON runs_rollout BEGIN {body} END")


def uninstall(connection: BaseDatabaseWrapper) -> None:
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(f"DROP INDEX IF EXISTS {TABLE}, {TABLE}_tags")
            return
        for change in ("insert", "delete", "update"):
            cursor.execute(f"DROP TRIGGER IF EXISTS {TABLE}_{change}")
        cursor.execute(f"DROP TABLE IF EXISTS {TABLE}")


def is_orphaned(connection: BaseDatabaseWrapper) -> bool:
    """Django alters a SQLite table by making a new one, which has none of the old one's triggers."""
    if connection.vendor != "sqlite":
        return False
    with connection.cursor() as cursor:
        cursor.execute("SELECT name FROM sqlite_master WHERE name IN (%s, %s)", [TABLE, f"{TABLE}_insert"])
        return cursor.fetchall() == [(TABLE,)]


def _values(row: str) -> str:
    facets = " || ".join(f"' {MARK}' || {{row}}.run_id || {each}" for each in _FACETS)
    facets += f" || ifnull(replace(rtrim({{row}}.tags), ' ', ' {MARK}' || {{row}}.run_id || 'e'), '')"
    return f"{{row}}.id, {{row}}.question, ifnull({{row}}.searched, {{row}}.text), {facets}".format(row=row)
