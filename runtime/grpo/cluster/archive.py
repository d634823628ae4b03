"""What `grpo download` and `grpo submit` run in a pod, to move files through `kubectl exec`.

`FOLDER [--checkpoints]` writes a run's outputs as a tar stream. `FOLDER --receive SHA256` stores the archive that it
reads, and `FOLDER --has SHA256` prints whether that is there already.
"""

import hashlib
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from grpo.clients.archives import file_of, keep_only
from grpo.outputs.files import flush, output_files
from grpo.plumbing import archives


def pack(folder: Path, stream: BinaryIO, checkpoints: bool) -> None:
    with ExitStack() as stack:
        # All are opened first, so a checkpoint stays whole if the trainer deletes it meanwhile.
        names = output_files(folder, checkpoints)
        archives.pack({name: stack.enter_context((folder / name).open("rb")) for name in names}, stream)


def receive(state: Path, stream: BinaryIO, sha256: str) -> None:
    file, digest = file_of(state, f"files-{sha256}"), hashlib.sha256()
    file.parent.mkdir(exist_ok=True)
    partial = file.with_name(f".{file.name}")
    try:
        with partial.open("wb") as target:
            while chunk := stream.read(2**20):
                digest.update(chunk)
                target.write(chunk)
        if digest.hexdigest() != sha256:
            sys.exit("the upload broke off")
        flush(partial)
        keep_only(partial.rename(file))
    except OSError as error:
        sys.exit(
            f"the files cannot be stored on the ledger's volume (spec.storage.ledgerSize): {error.strerror}"
        )
    finally:
        partial.unlink(missing_ok=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [folder, "--receive", sha256]:
            receive(Path(folder), sys.stdin.buffer, sha256)
        case [folder, "--has", sha256]:
            print(file_of(Path(folder), f"files-{sha256}").exists())
        case [folder, *options]:
            pack(Path(folder), sys.stdout.buffer, "--checkpoints" in options)
