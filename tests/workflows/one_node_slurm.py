"""A SLURM of one node on loopback, with its own munge key, sockets and ports."""

import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

SECONDS = 300  # before a wait gives up
PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "scancel", "scontrol", "sinfo", "squeue")
SEARCHED = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
MessageTimeout=60
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr={address} CPUs=2 RealMemory=4000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "SBATCH"))}
        self.environment = inherited | {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": SEARCHED}

    def run(self, *command, **variables):
        environment = self.environment | variables
        ended = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=SECONDS
        )
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.strip()

    def job(self, number):
        words = self.run("scontrol", "show", "job", number).split()
        return dict(word.partition("=")[::2] for word in words)

    def until(self, condition):
        deadline = time.monotonic() + SECONDS
        while not (result := condition()):
            assert time.monotonic() < deadline, [
                log.read_text() for log in self.folder.glob("*.log")
            ]
            time.sleep(0.2)
        return result

    def processes(self):
        """All that runs with this SLURM's configuration: daemons, jobs and their children."""
        ours = self.environment["SLURM_CONF"]
        everything = psutil.process_iter(["environ"])
        return [p for p in everything if (p.info["environ"] or {}).get("SLURM_CONF") == ours]

    @contextmanager
    def daemon(self, name, *arguments):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [name, *arguments], env=self.environment, stdout=log, stderr=log, cwd=self.folder
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def cancel_all(self):
        self.run("scancel", "--partition=debug")
        self.until(lambda: not self.run("squeue", "--noheader"))


def is_loopback(address):
    return ipaddress.ip_address(address).is_loopback


def _own_address():
    """SLURM's daemons listen on the address of the machine's name, whatever they are told."""
    try:
        address = socket.gethostbyname(socket.gethostname())
    except OSError:
        pytest.skip("SLURM cannot run, since this machine's name has no address")
    if not is_loopback(address):
        pytest.skip(f"SLURM would listen on {address}, which is not loopback")
    return address


def _free_ports(address):
    with socket.create_server((address, 0)) as first, socket.create_server((address, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def one_node_slurm():
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=SEARCHED)]:
        pytest.skip(f"SLURM is not installed (slurm-wlm and munge): no {missing[0]}")
    if os.geteuid() != 0:
        pytest.skip("SLURM's daemons need root")
    address = _own_address()
    with ExitStack() as stack:
        # Not pytest's folder, whose path may be too long for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        slurm = Slurm(folder)
        for name in ("state", "spool"):
            (folder / name).mkdir()
        (key := folder / "munge.key").write_bytes(os.urandom(128))
        key.chmod(0o600)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munge = ["--foreground", "--force", f"--socket={folder}/munge.sock", *files]
        stack.enter_context(slurm.daemon("munged", *munge))
        slurm.until((folder / "munge.pid").exists)

        text = CONFIGURATION.format(folder=folder, address=address, ports=_free_ports(address))
        (folder / "slurm.conf").write_text(text)
        daemons = [
            stack.enter_context(slurm.daemon("slurmctld", "-D")),
            stack.enter_context(slurm.daemon("slurmd", "-D", "-N", "localhost")),
        ]

        def is_ready():
            ended = [daemon.args[0] for daemon in daemons if daemon.poll() is not None]
            assert not ended, (folder / f"{ended[0]}.log").read_text()
            return slurm.run("sinfo", "--noheader", "--format=%T") == "idle"

        slurm.until(is_ready)
        stack.callback(slurm.cancel_all)
        yield slurm
