"""Starting real processes."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
# DeepSpeed builds its operators with the ninja beside this Python.
ON_CPUS = {"DS_ACCELERATOR": "cpu", "CUDA_VISIBLE_DEVICES": "", "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


@contextmanager
def started(*command, **environment):
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={name: value for name, value in (os.environ | ON_CPUS | environment).items() if value is not None},
    )
    try:
        yield process
    finally:
        if process.poll() is None:  # a launcher's ranks would outlive it
            for child in psutil.Process(process.pid).children(recursive=True):
                child.send_signal(signal.SIGKILL)
            process.kill()


def attempt(*command, **environment):
    with started(*command, **environment) as process:
        stdout, stderr = process.communicate(timeout=900)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def run(*command, **environment):
    done = attempt(*command, **environment)
    assert done.returncode == 0, done.stderr[-8000:]
    return done.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launcher(config, processes=2, precision="no"):
    """A shipped accelerate config, on this machine's CPUs."""
    return (
        *("accelerate", "launch", "--config_file", f"accelerate_configs/{config}.yaml", "--num_processes", processes),
        *("--mixed_precision", precision, "--main_process_port", free_port(), "--num_cpu_threads_per_process", 1),
    )
