"""Running the real command lines."""

import subprocess
import sys


def run(package, *arguments, status=0, **options):
    done = subprocess.run(
        [sys.executable, "-m", package, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done
