"""Checks the verifiers and the pair reader against public data: python benchmarks/conformance.py DATA_DIR."""

import sys
from pathlib import Path

import code_conformance
import instructions_conformance
import math_conformance
import preference_conformance

if __name__ == "__main__":
    checks = (math_conformance, instructions_conformance, code_conformance, preference_conformance)
    sys.exit(bool(sum(check.main(Path(sys.argv[1])) for check in checks)))
