"""A dataset on the Hugging Face hub, at one commit. Only the files that are read are downloaded."""

import json
import re
from pathlib import Path
from typing import IO

from grpo.data import cache
from grpo.data.shard import Shard
from grpo.plumbing.http.retries import retry_hub_requests
from grpo.spec.environment import format_of


class Repository:
    def __init__(self, name: str, revision: str | None) -> None:
        """Resolves the commit and lists its files, without the hub for a cached commit or under `HF_HUB_OFFLINE`."""
        import huggingface_hub as hub

        retry_hub_requests()
        self._name = name
        # The hub's own cache cannot say which files there are, only which of them were downloaded.
        known = cache.root() / f"{cache.digest_of('hub', hub.constants.ENDPOINT, name, revision)}.commit"
        if revision and re.fullmatch(r"[0-9a-f]{40}", revision):
            self.commit = revision
        elif hub.constants.HF_HUB_OFFLINE and known.exists():
            self.commit = known.read_text()
        else:
            self.commit = str(hub.dataset_info(name, revision=revision, timeout=60).sha)
            known.parent.mkdir(parents=True, exist_ok=True)
            known.write_text(self.commit)

        def list_files(folder: Path) -> None:
            tree = hub.list_repo_tree(name, repo_type="dataset", revision=self.commit, recursive=True)
            sizes = {each.path: each.size for each in tree if hasattr(each, "size")}
            (folder / "files.json").write_text(json.dumps(sizes))

        listing = cache.entry(cache.root(), cache.digest_of("files", name, self.commit), list_files)
        self.sizes: dict[str, int] = json.loads((listing / "files.json").read_text())

    def read_text(self, name: str) -> str:
        with self._open(name) as file:
            return file.read().decode("utf-8-sig")

    def shard(self, name: str) -> Shard:
        kind, address = format_of(name), f"hf://datasets/{self._name}/{name}"
        assert kind
        return Shard(
            f"{self._name}/{name}", kind, address, self.sizes[name], self.commit, lambda: self._open(name)
        )

    def _open(self, name: str) -> IO[bytes]:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self._name, name, repo_type="dataset", revision=self.commit)).open("rb")
