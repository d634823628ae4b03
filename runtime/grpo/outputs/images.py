"""Copies the images that a batch names from the rollout API into the outputs, where `samples.jsonl` refers to them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from grpo.clients.messages import Group
from grpo.clients.rollout import RolloutClient
from grpo.outputs.files import flush
from grpo.outputs.folder import IMAGES, Outputs

THREADS = 8


def save_images(groups: Sequence[Group], outputs: Outputs, rollout: RolloutClient) -> dict[str, bytes]:
    """Returns their contents by name. A batch that is trained again finds them here, and no longer there."""
    steps = {name: group.versions[0].step for group in groups for name in group.image_names}
    if not steps:
        return {}
    (folder := outputs.folder / IMAGES).mkdir(exist_ok=True)

    def save(name: str) -> bytes:
        if not (file := folder / name).exists():
            (partial := folder / f".{name}").write_bytes(rollout.image(steps[name], name))
            flush(partial)
            partial.replace(file)
        return file.read_bytes()

    with ThreadPoolExecutor(THREADS) as threads:
        contents = dict(zip(steps, threads.map(save, steps), strict=True))
    flush(folder)
    return contents
