"""The submission of one launch: its files on the cluster, and `sbatch`."""

import shlex
import time

from spotfit.backends.slurm.login_node import LoginNode
from spotfit.backends.slurm.slurm_runs import SlurmRun
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.remote.launch_records import Launch
from spotfit.remote.protocol import Heartbeat, Secrets
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.job import Job


def submit(login: LoginNode, launch: Launch, script: str, job: Job, secrets: Secrets) -> SlurmRun:
    """Records the launch, and queues its batch script. If Slurm refuses that, the launch is ended again."""
    run, status = SlurmRun(login, launch), RunFolder(launch.run_location).read_status()
    launch.variables["attempt"] = status.attempt if status else 0
    login.record(launch)
    _write_private_files(login, launch, job, secrets)

    # A job has no supervisor. One heartbeat stands in for its VMs, so that `logs` finds Slurm's output.
    files, now = run.control.files, time.time()
    heartbeat = Heartbeat(number=launch.number, launch=launch.number, started=now, beat=now)
    login.store.write(files.log(launch.number, 0), b"")
    login.store.write(files.heartbeat(launch.number), heartbeat.to_json().encode())

    name = launch.job.replace(".json", ".sbatch")
    login.store.write(name, script.encode())
    try:
        # A dropped connection is tried again, which must not submit a second job.
        queued = f'squeue --noheader --user="$(id -un)" --name={launch.label} --format=%i | grep .'
        number = login.run(f"{queued} || sbatch --parsable {shlex.quote(f'{login.records}/{name}')}").strip()
    except SpotfitError:
        run.remove()
        raise
    launch.is_started = True
    launch.variables["job"] = number.partition(";")[0]
    login.record(launch)
    log.info("Submitted job %s, from %s/%s.", launch.variables["job"], login.records, name)
    return run


def _write_private_files(login: LoginNode, launch: Launch, job: Job, secrets: Secrets) -> None:
    """Writes the job, the variables that the batch script reads, and a store's login, for their owner's eyes only."""
    env, files = dict(secrets.env), {launch.job: job.model_dump_json()}
    for variable, content in secrets.files.items():
        env[variable] = f"{login.records}/{launch.job}.login"
        files[f"{launch.job}.login"] = content
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    files[launch.job.replace(".json", ".env")] = exports
    for name, text in files.items():
        path = shlex.quote(f"{login.records}/{name}")
        login.run(f'umask 077; mkdir -p "$(dirname {path})" && cat >{path}', text.encode())
