"""What releases stored, under tests/stored."""

import json
import os
import subprocess
import sys
from pathlib import Path

STORED = Path(__file__).parents[1] / "stored"
FIRST = STORED / "format-1"
[RUN] = FIRST.glob("runs/*")


def in_django(home, script, *arguments):
    environment = os.environ | {"ROLLSCOPE_HOME": str(home), "DJANGO_SETTINGS_MODULE": "webapp.settings"}
    command = [sys.executable, "-c", "import django; django.setup()" + script, *arguments]
    return json.loads(subprocess.check_output(command, env=environment))
