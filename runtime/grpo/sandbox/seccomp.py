"""Builds, with libseccomp, the filter of system calls under which a sandbox's code runs."""

import ctypes
import errno
import functools
import os

from grpo.sandbox.jobs import SandboxError

DENIED = (
    # The network. A pair of connected sockets, which asyncio needs, reaches nothing.
    "socket connect bind listen io_uring_setup",
    # Whatever outlives a process, or takes memory that is counted for none.
    "memfd_create shmget msgget semget mq_open add_key request_key keyctl",
    # Reaching into other processes of the same user.
    "ptrace process_vm_readv process_vm_writev pidfd_getfd process_madvise setpriority ioprio_set",
    "sched_setaffinity sched_setscheduler sched_setparam sched_setattr",
    # Parts of the kernel that an ordinary program has no use for.
    "unshare setns mount bpf perf_event_open userfaultfd",
)

_ALLOW, _ERRNO, _NOT_EQUAL, _MASKED_EQUAL, _NEW_USER = 0x7FFF0000, 0x00050000, 1, 7, 0x10000000


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("how", ctypes.c_int),
        ("a", ctypes.c_uint64),
        ("b", ctypes.c_uint64),
    )


@functools.cache
def program() -> bytes:
    """Return the filter as the kernel takes it."""
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise SandboxError("libseccomp is not installed") from None
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ALLOW))

    def deny(name: str, *only_if: _Comparison, error: int = errno.EPERM) -> None:
        number, conditions = library.seccomp_syscall_resolve_name(name.encode()), (_Comparison * 1)(*only_if)
        if library.seccomp_rule_add_array(context, _ERRNO | error, number, len(only_if), conditions):
            raise SandboxError(f"libseccomp cannot deny {name}; install release 2.5.2 or a later one")

    for name in " ".join(DENIED).split():
        deny(name)
    deny("prlimit64", _Comparison(0, _NOT_EQUAL, 0))
    deny("clone", _Comparison(0, _MASKED_EQUAL, _NEW_USER, _NEW_USER))
    deny("clone3", error=errno.ENOSYS)  # A filter cannot read its flags, and on this error libc uses `clone`.
    with os.fdopen(os.memfd_create("filter"), "rb") as file:
        if library.seccomp_export_bpf(context, file.fileno()):
            raise SandboxError("libseccomp could not build the filter")
        file.seek(0)
        return file.read()
