"""Running the real command lines."""

import subprocess
import sys


def run(package, *arguments, status=0, timeout=600, **options):
    command = [sys.executable, "-m", package, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=timeout, **options)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done
