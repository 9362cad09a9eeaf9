"""Several hosts on one machine, each with its own address and its own temporary folder.

A host is a network namespace and a mount namespace. Their links meet at a bridge in one more
namespace, so the machine's own network is neither changed nor reachable. The namespaces have no
names, and end with their processes.
"""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import cloudpickle
import pytest

SECONDS = 300  # before a wait gives up
PROGRAMS = ("ip", "mount", "nsenter", "unshare")
SEARCHED = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
ROOT = Path(__file__).parents[2]

CALL = """
import os, pickle, sys
with os.fdopen(os.dup(1), "wb") as result:
    os.dup2(2, 1)
    pickle.dump(pickle.load(sys.stdin.buffer)(), result)
"""


class Host:
    def __init__(self, holder, address, temporary):
        self.pid, self.address, self.temporary = holder.pid, address, temporary
        self._enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", f"--wd={ROOT}"]
        own = dict.fromkeys(("TMPDIR", "DASK_TEMPORARY_DIRECTORY"), str(temporary))
        self._environment = os.environ | own | {"PATH": SEARCHED}

    def run(self, *command, stdin=b""):
        ended = subprocess.run(
            [*self._enter, *command],
            input=stdin,
            env=self._environment,
            capture_output=True,
            timeout=SECONDS,
        )
        assert ended.returncode == 0, ended.stderr.decode()
        return ended.stdout

    def ip(self, *commands):
        self.run("ip", "-batch", "-", stdin="\n".join(commands).encode())

    def call(self, function):
        """What the function returns in a new Python process on this host."""
        pickled = cloudpickle.dumps(function)
        return cloudpickle.loads(self.run(sys.executable, "-c", CALL, stdin=pickled))

    @contextmanager
    def daemon(self, *command):
        with subprocess.Popen(
            [*self._enter, *command], env=self._environment, process_group=0
        ) as process:
            try:
                yield
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def _new_namespaces():
    """A process that holds them until its input is closed. It speaks once it is inside."""
    command = ["unshare", "--net", "--mount", "--propagation=private", "sh", "-c", "echo; exec cat"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip(f"Namespaces are not allowed here: {holder.stderr.read().strip()}")
        yield holder


@contextmanager
def hosts(count, temporary):
    """They see the machine's files, except that each has its own empty folder at `temporary`."""
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=SEARCHED)]:
        pytest.skip(f"Hosts need Linux, with iproute2 and util-linux: no {missing[0]}")
    with ExitStack() as stack:
        switch, *others = (
            Host(stack.enter_context(_new_namespaces()), f"192.0.2.{number}", temporary)
            for number in range(count + 1)
        )
        switch.ip("link add switch up type bridge")
        for number, host in enumerate(others):
            switch.ip(
                f"link add port{number} type veth peer name eth0 netns {host.pid}",
                f"link set port{number} master switch up",
            )
            host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up", "link set lo up")
            host.run("mount", "--no-mtab", "--types=tmpfs", "tmpfs", temporary)
        yield others
