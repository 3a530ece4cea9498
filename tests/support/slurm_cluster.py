"""A private one-node Slurm cluster on the loopback interface.

Its configuration, MUNGE key, state and logs are all in one directory, and `SLURM_CONF` points
Slurm's commands there. An existing installation is neither read nor changed.
"""

import getpass
import ipaddress
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

TIMEOUT_SECONDS = 900
GPU_COUNT = 8
_PROGRAM_NAMES = ("munged", "slurmctld", "slurmd", "sbatch")
_SLURM_VARIABLE_PATTERN = re.compile(r"(SLURM|SBATCH|SRUN|SQUEUE|SCANCEL|SCONTROL|SINFO)_")

# The node claims the resources that the recipes request. Nothing enforces them, and its GPUs are
# empty files, so Slurm allocates them and torch computes on the CPU. There is no accounting, so
# `sacct` fails. A job in `urgent` pre-empts those in `normal` at once, and those in `grace` after
# a SIGTERM and a delay.
_CONFIGURATION = """\
ClusterName=synclm-test
SlurmctldHost={host}({address})
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={directory}/munge.socket,cred_expire=10
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={host} NodeAddr={address} CPUs=32 RealMemory=256000 Gres=gpu:{gpu_count}
PartitionName=normal Nodes=ALL PriorityTier=1 Default=YES
PartitionName=grace Nodes=ALL PriorityTier=1 GraceTime=30
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def wait_until(condition, description):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.2)
    return value


def run_slurm(*command, **options):
    """Run one of Slurm's commands, and return its standard output."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def _find_free_ports(address, count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((address, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def _write_configuration(directory):
    host = socket.gethostname().partition(".")[0]
    address = socket.gethostbyname(host)  # the daemons bind to this address
    assert ipaddress.ip_address(address).is_loopback, f"{host} must resolve to a loopback address"
    controller_port, node_port = _find_free_ports(address, 2)
    (directory / "slurm.conf").write_text(
        _CONFIGURATION.format(
            host=host,
            address=address,
            controller_port=controller_port,
            node_port=node_port,
            user=getpass.getuser(),
            directory=directory,
            gpu_count=GPU_COUNT,
        )
    )
    (directory / "gres.conf").write_text(f"Name=gpu File={directory}/gpu[0-{GPU_COUNT - 1}]\n")
    for gpu_index in range(GPU_COUNT):
        (directory / f"gpu{gpu_index}").touch()
    for name in ("state", "spool"):
        (directory / name).mkdir()
    (directory / "munge.key").touch(mode=0o600)
    (directory / "munge.key").write_bytes(os.urandom(128))


@contextmanager
def _run_daemon(command, log_directory):
    """Run `command` in the foreground for the `with` block, then stop it and its descendants."""
    with (log_directory / f"{command[0]}.log").open("w") as log_file:
        process = psutil.Popen(command, stdout=log_file, stderr=log_file, start_new_session=True)
    try:
        yield process
    finally:
        if process.poll() is None:
            members = [process, *process.children(recursive=True)]
            process.terminate()
            for member in psutil.wait_procs(members, timeout=10)[1]:
                member.kill()


def cancel_all_jobs():
    """Cancel the jobs of the private cluster, and wait until their processes have ended."""
    assert "ClusterName=synclm-test" in Path(os.environ["SLURM_CONF"]).read_text()
    if job_ids := run_slurm("squeue", "--noheader", "--format=%A").split():
        subprocess.run(["scancel", "--quiet", *job_ids], check=False)
    wait_until(lambda: not run_slurm("squeue", "--noheader"), "the jobs to end")


@contextmanager
def start_cluster(monkeypatch, log_directory):
    """Run the cluster for the `with` block.

    Args:
        monkeypatch: Points the environment at the cluster.
        log_directory: Receives the daemons' logs.
    """
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    for name in _PROGRAM_NAMES:
        assert shutil.which(name), f"{name} is not installed: apt-get install slurm-wlm"
    for name in filter(_SLURM_VARIABLE_PATTERN.match, list(os.environ)):
        monkeypatch.delenv(name)
    with ExitStack() as stack:
        # Not under `log_directory`, because the path of a Unix socket is at most 107 bytes.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        directory.chmod(0o711)  # munged requires it of its socket's directory
        _write_configuration(directory)
        monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
        daemons = []

        def start_daemon(*command):
            daemons.append(stack.enter_context(_run_daemon(command, log_directory)))

        def check_daemons():
            assert all(daemon.poll() is None for daemon in daemons), f"see {log_directory}"
            return True

        munge_flags = [
            f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed", "log")
        ]
        start_daemon("munged", "--foreground", f"--socket={directory}/munge.socket", *munge_flags)
        wait_until(lambda: check_daemons() and (directory / "munge.socket").exists(), "munged")
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_until(
            lambda: check_daemons() and run_slurm("sinfo", "--noheader", "--format=%t") == "idle",
            "the node to register",
        )
        stack.callback(cancel_all_jobs)
        yield


class SlurmJob:
    """A job, or one task of a job array, by its `job_id`."""

    def __init__(self, job_id):
        self.job_id = job_id

    def get_field(self, name):
        """Return the field `name` of `scontrol show job`, such as JobState."""
        description = run_slurm("scontrol", "show", "job", self.job_id)
        return re.search(rf"(?<!\S){name}=(\S*)", description)[1]

    def update(self, *assignments):
        run_slurm("scontrol", "update", f"JobId={self.job_id}", *assignments)

    def has_ended(self):
        return self.get_field("JobState") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

    def wait_for_end(self):
        """Return the final state."""
        wait_until(self.has_ended, f"job {self.job_id} to end")
        return self.get_field("JobState")

    def wait_while_alive(self, condition, description):
        """Like `wait_until`, but fail at once if the job has ended."""

        def check_condition():
            value = condition()
            assert value or not self.has_ended(), f"job {self.job_id} ended before {description}"
            return value

        return wait_until(check_condition, description)

    def wait_for_processes(self, command_fragment, count=1):
        """Return the job's processes with `command_fragment` in their command, once `count` run."""

        def find_processes():
            command = ["scontrol", "listpids", self.get_field("JobId")]
            rows = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()[1:]
            processes = []
            for row in rows:
                with suppress(psutil.NoSuchProcess, ValueError):  # a pid of -1 is a placeholder
                    process = psutil.Process(int(row.split()[0]))
                    command_start = " ".join(process.cmdline()[:4])
                    if "python" in command_start and command_fragment in command_start:
                        processes.append(process)
            return processes if len(processes) >= count else None

        return self.wait_while_alive(find_processes, f"{count} of {command_fragment} ran")

    def pause(self, command_fragment, count=1):
        """Stop those processes, so that the job cannot finish before the event under test.

        Slurm sends SIGCONT before the signal of a pre-emption or a time limit.
        """
        processes = self.wait_for_processes(command_fragment, count)
        for process in processes:
            process.suspend()
        return processes

    def wait_for_requeue(self, restart_count):
        """Wait until the job has been requeued `restart_count` times, and its processes ended."""

        def is_requeued():
            is_counted = int(self.get_field("Restarts")) == restart_count
            return is_counted and self.get_field("JobState") != "COMPLETING"

        self.wait_while_alive(is_requeued, f"requeue {restart_count}")


def submit_job(*arguments, working_directory):
    """Run `sbatch` with `arguments` in `working_directory`, and return the job."""
    return SlurmJob(run_slurm("sbatch", "--parsable", *arguments, cwd=working_directory))


def preempt_all_jobs():
    """Submit a short job that needs the whole node, to the partition with the highest priority."""
    flags = ["--partition=urgent", "--exclusive", "--mem=1G", "--output=/dev/null"]
    submit_job(*flags, "--wrap=true", working_directory="/")
