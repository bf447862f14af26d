import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from chores import after_a_helper, die, refuse_second, speak
from geolabel import InputError
from tighnari_model.training.helpers import share_out


def share(folder, in_helper):
    share_out(partial(after_a_helper, folder, os.getpid(), in_helper), ["a", "b"], helpers=1)
    return {int((folder / item).read_text()) for item in "ab"}


def test_a_helpers_log_and_calls_reach_the_parent(tmp_path, caplog):
    with caplog.at_level("INFO"):
        assert len(share(tmp_path, speak)) == 2
    assert caplog.messages == ["7 surveys"] and int((tmp_path / "called").read_text()) == os.getpid()


def test_a_lost_helpers_item_is_done_by_the_parent(tmp_path):
    assert share(tmp_path, die) == {os.getpid()}


def test_an_error_in_a_helper_is_raised_in_the_parent(tmp_path):
    with pytest.raises(InputError, match="the second is bad"):
        share_out(partial(refuse_second, tmp_path), ["first", "second"], helpers=1)


def test_a_helper_ends_with_a_parent_that_is_killed():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        work = f"functools.partial(chores.hold_the_line, {server.getsockname()[1]})"
        code = f"import chores, functools, {share_out.__module__} as helpers; helpers.share_out({work}, 'ab', 1)"
        with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[1]) as parent:
            lines = [server.accept()[0] for _ in range(2)]
            parent.kill()
        for line in lines:
            with line:
                line.settimeout(60)
                assert line.recv(1) == b""
