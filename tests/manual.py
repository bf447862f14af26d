"""Run a page's `sh` and `python` blocks in order, in the current folder: `python manual.py PAGE.md`."""

import os
import re
import subprocess
import sys
from pathlib import Path


def blocks(page):
    """Pairs of language and code. Blocks marked `console` need a download or a cluster, and are left out."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", Path(page).read_text(encoding="utf-8"), re.S | re.M)


def run_blocks(pairs, folder):
    """The output of the shell blocks, and then of the Python blocks as one script."""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    output = ""
    for language, command in {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}.items():
        code = "\n".join(code for kind, code in pairs if kind == language)
        done = subprocess.run([*command, code], cwd=folder, env=env, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        output += done.stdout
    return output


if __name__ == "__main__":
    print(run_blocks(blocks(sys.argv[1]), "."))
