"""Ends a process together with the processes that it started."""

import contextlib
import subprocess


def guarded_group(signal_name: str) -> subprocess.Popen[bytes]:
    """Starts a shell that leads a new process group, and sends the group the signal when its input closes."""
    script = f"trap '' HUP INT TERM; read _; kill -{signal_name} 0"
    return subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, process_group=0)


def kill_descendants(pid: int) -> None:
    """Kills all the processes below this one, including those that have left its group."""
    import psutil  # Each pool process imports this module, and starts faster without psutil.

    try:
        descendants = psutil.Process(pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return
    for process in descendants:
        with contextlib.suppress(psutil.Error):
            process.kill()
