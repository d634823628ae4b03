"""The client for the archives that the rollout API keeps, through which files reach pods that share no volume."""

import logging
import shutil
import tarfile
import tempfile
from pathlib import Path

import urllib3

from grpo.plumbing.archives import pack, unpack
from grpo.plumbing.waiting import Deadline

PREFIX = "/archives"
MAX_PACKAGES_BYTES = 2**31

log = logging.getLogger(__name__)


def file_of(state: Path, name: str) -> Path:
    """Returns where the rollout API keeps an archive. Its name is `files-` or `packages-`, and a hash."""
    return state / "archives" / f"{name}.tar"


def keep_only(file: Path) -> None:
    """Deletes the earlier archives of the same kind."""
    for other in set(file.parent.glob(f"{file.name.partition('-')[0]}-*.tar")) - {file}:
        other.unlink(missing_ok=True)


class Archives:
    def __init__(self, url: str, token: str) -> None:
        self._pool = urllib3.connection_from_url(
            url, retries=False, timeout=urllib3.Timeout(connect=10, read=120)
        )
        self._headers = {"Authorization": f"Bearer {token}"}

    def fetch(self, name: str, folder: Path) -> bool:
        """Unpacks an archive into `folder`, and returns False if there is none of this name."""
        deadline = Deadline("the rollout API")
        while True:
            try:
                with self._pool.urlopen(
                    "GET", f"{PREFIX}/{name}", headers=self._headers, preload_content=False
                ) as response:
                    if response.status == 404:
                        return False
                    if response.status == 200:
                        unpack(response, folder)  # type: ignore[arg-type]
                        response.read()  # This raises if the transfer broke off between two files.
                        return True
            except (urllib3.exceptions.HTTPError, tarfile.TarError):
                shutil.rmtree(folder, ignore_errors=True)
            deadline.check(pause=0.5)

    def share(self, name: str, folder: Path) -> None:
        """Stores the folder. If another pod was first, the folder is replaced by that pod's, so that all are alike."""
        files = {each.relative_to(folder).as_posix(): each for each in folder.rglob("*") if each.is_file()}
        with tempfile.TemporaryFile(dir=folder.parent) as archive:
            pack(files, archive)
            archive.seek(0)
            try:
                answer = self._pool.urlopen(
                    "PUT", f"{PREFIX}/{name}", body=archive, headers=self._headers
                ).data
            except urllib3.exceptions.HTTPError as error:
                answer = str(error).encode()
        if answer == b"false":
            shutil.rmtree(folder, ignore_errors=True)
            self.fetch(name, folder)
        elif answer != b"true":
            log.warning(
                "the installed packages are not kept for other pods: %s", answer.decode(errors="replace")
            )
