"""The script that a sandbox starts. It gives up its rights, and then runs a job's code and tests.

It imports as little as it can, since its start is most of a short program's time.
"""

import builtins
import marshal
import os
import resource
import sys

_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER = 38, 22, 2
"""These are the kernel's numbers for `prctl`."""


def _give_up_rights(user: int | None, limits: dict[int, int], program: bytes | None) -> None:
    if user is not None:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    for kind, value in limits.items():
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (value if hard < 0 else min(value, hard),) * 2)
    if program:
        from ctypes import CDLL, c_char_p, c_ulong, c_void_p, cast

        prctl, zero, held = CDLL(None).prctl, c_ulong(0), c_char_p(program)
        header = (c_ulong * 2)(len(program) // 8, cast(held, c_void_p).value or 0)
        if prctl(_NO_NEW_PRIVILEGES, c_ulong(1), zero, zero, zero) or prctl(
            _SET_SECCOMP, c_ulong(_FILTER), header
        ):
            sys.exit("the kernel refused the seccomp filter")


def _run_tests(tests: str, module: object) -> None:
    """The tests are the main program, so that those behind a check of `__name__` run too."""
    vars(module)["__name__"] = "__main__"
    try:
        exec(compile(tests, "tests.py", "exec"), vars(module))
    except SystemExit as ending:
        # `unittest.main` always exits, with a false value if all is well. Any other exit comes too early.
        place = ending.__traceback__
        while place and place.tb_next:
            place = place.tb_next
        if ending.code or not place or place.tb_frame.f_globals.get("__name__") != "unittest.main":
            raise


def main(job_descriptor: int, starting: int, marks: int) -> None:
    with open(job_descriptor, "rb") as file:
        code, tests, secret, *rights = marshal.loads(file.read())
    _give_up_rights(*rights)
    write = os.write
    write(starting, b"+")
    os.close(starting)
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    sys.argv = ["solution.py"]
    module = type(sys)("__main__" if tests is None else "solution")
    sys.modules.update(__confined__=sys.modules["__main__"], __main__=module, solution=module)
    exec(compile(code, "solution.py", "exec"), vars(module))
    if tests is not None:
        _run_tests(tests, module)
        write(marks, secret)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
