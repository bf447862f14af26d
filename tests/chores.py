"""Work for helper processes, where they can import it."""

import logging
import os
import socket
import time

from commands import wait_for
from geolabel import InputError
from tighnari_model.training.helpers import in_parent


def after_a_helper(folder, parent, in_helper, item):
    """The parent waits with its first item, so the second goes to a helper. Each item notes who finished it."""
    if os.getpid() == parent:
        wait_for((folder / "begun").exists)
    else:
        (folder / "begun").touch()
        in_helper(folder)
    (folder / item).write_text(str(os.getpid()))


def note_process(path):
    path.write_text(str(os.getpid()))


def speak(folder):
    print("stray output", flush=True)
    logging.getLogger("tighnari_model.work").info("%d surveys", 7)
    logging.getLogger("tighnari_model.work").debug("detail")
    in_parent(note_process, folder / "called")


def die(folder):
    os._exit(9)


def refuse_second(folder, item):
    if item == "second":
        (folder / "begun").touch()
        raise InputError("the second is bad")
    wait_for((folder / "begun").exists)


def hold_the_line(port, item):
    with socket.create_connection(("127.0.0.1", port)):
        time.sleep(120)
