"""The product's settings, with state in a temporary folder and nothing reaching the hub.

The database is SQLite, or a new one on the PostgreSQL server in TEST_DATABASE_URL: see tests/postgres.py.
"""

import atexit
import os
import shutil
import tempfile

from rlcore.system.garbage import spare_the_libraries

spare_the_libraries()
for _name in list(os.environ):
    if _name.startswith(("ROLLSCOPE_", "WANDB_")) or _name in ("DATABASE_URL", "REDIS_URL"):
        del os.environ[_name]
os.environ["ROLLSCOPE_HOME"] = tempfile.mkdtemp(prefix="rollscope-tests-")
atexit.register(shutil.rmtree, os.environ["ROLLSCOPE_HOME"], ignore_errors=True)
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # tiny models gain nothing from more, and servers need the cores
os.environ["WANDB_MODE"] = "offline"
if _url := os.environ.get("TEST_DATABASE_URL"):
    os.environ["DATABASE_URL"] = _url

from webapp.settings import *  # noqa: E402, F403
from webapp.settings import DATABASES, HOME  # noqa: E402

# The commands that tests start have homes of their own, and must not meet in one database.
if not os.environ.pop("DATABASE_URL", None):
    DATABASES["default"]["TEST"] = {"NAME": HOME / "test.sqlite3"}  # a file, as threads share it
