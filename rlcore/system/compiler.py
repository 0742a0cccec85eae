"""Whether Triton can build its launcher here, which every Triton kernel and torch.compile on a GPU need."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

_PATIENCE_SECONDS = 30


def missing_compiler() -> str | None:
    """What Triton would lack on this machine, and the fix. None if it has a C compiler and Python.h.

    It looks where Triton does, and tries the compiler, since gcc can be installed without C's own headers.
    """
    python = f"python{sys.version_info.major}.{sys.version_info.minor}"
    fix = f"On Debian and Ubuntu, run `apt install build-essential {python}-dev`."
    compiler = os.environ.get("CC", shutil.which("gcc") or shutil.which("clang"))
    if compiler is None:
        return f"No C compiler is installed. Install gcc, or name one in CC. {fix}"
    if not shutil.which(compiler):
        return f"CC is {compiler!r}, which is not a program. Set it to a C compiler's path, or unset it."
    headers = Path(sysconfig.get_path("include", "posix_prefix"))
    command = [compiler, "-fsyntax-only", f"-I{headers}", "-x", "c", "-"]
    try:
        tried = subprocess.run(
            command,
            input="#include <Python.h>\n",
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"The C compiler does not run ({error}). Install gcc, or name another in CC. {fix}"
    if not tried.returncode:
        return None
    if not (headers / "Python.h").exists():
        return f"Python.h is missing. Install Python's development headers. {fix}"
    said = next((line for line in tried.stderr.splitlines() if "error" in line), "it gave no reason")
    return f"The C compiler cannot read Python.h ({said.strip()}). Install the C library's headers. {fix}"
