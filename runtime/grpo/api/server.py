"""Runs `grpo check-sync --server`: it refuses what it can before PyTorch loads, and shows the progress."""

import importlib.util
import os
import signal
import tempfile
from pathlib import Path

from pydantic import HttpUrl, ValidationError

from grpo.api import display
from grpo.api.launching import lock_output
from grpo.clients.stock_replica import StockServer
from grpo.local import machine
from grpo.models.pretrained import locate_model, read_config, require_weights
from grpo.outputs.folder import Outputs
from grpo.spec import RunSpec, SpecError, sync_modes
from grpo.spec.run import POLICY


def check_server(spec: RunSpec, base: Path, url: str, output: Path, gpus: str | None) -> None:
    assert spec.check_sync
    address, devices = _address(url), machine.choose_gpus(gpus)
    mode = sync_modes.resolve(spec.weight_sync.mode, shares_gpu=False)
    if mode.maps_gpu_memory or spec.weight_sync.sleep or spec.weight_sync.restart:
        raise SpecError(
            "spec.weightSync: --server cannot share, sleep or restart; use nccl, lora or checkpoint"
        )
    if mode.vllm_transfer_backend and not (devices and importlib.util.find_spec("vllm")):
        raise SpecError(
            f"spec.weightSync.mode: {mode.name} needs a GPU and vLLM here too; or use lora or checkpoint"
        )
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices[:1])
    with lock_output(output, "run"), tempfile.TemporaryDirectory(dir=output.absolute()) as files:
        Path(files).chmod(0o755)  # The server may run as another user.
        server = StockServer(address, os.environ.get("VLLM_API_KEY", ""), Path(files))
        read_config(source := locate_model(spec, base, {}), POLICY)
        require_weights(source, POLICY)
        meanwhile = "" if mode.sends_adapter else " Meanwhile it answers everyone with noisy weights."
        display.tell(f"Checking the {mode.name} sync of {spec.model.name} on {server.name}.{meanwhile}")
        from grpo.trainer.checks import server_check

        # SIGTERM is handled like Ctrl-C, so that the server's weights are put back.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with display.progress_bar(spec.check_sync.rounds) as show:
            message = server_check.run(spec, mode, source, server, Outputs(output), show)
    display.tell(message)


def _address(url: str) -> str:
    try:
        parsed = HttpUrl(url if "://" in url else f"http://{url}")
    except ValidationError as error:
        raise SpecError(f"--server: {error.errors()[0]['msg']}") from None
    if (parsed.path or "").strip("/") not in ("", "v1"):
        raise SpecError(f"--server: must be the server's own address, without the path {parsed.path}")
    return f"{parsed.scheme}://{parsed.host}:{parsed.port}"
