"""Each family that sees images, against vLLM's own class and loaders. This needs vLLM, but runs no kernel."""

import json

import pytest
import seeing_model
import torch
from benchmarks import vllm_names
from safetensors.torch import save_file

from grpo.models import text_model
from grpo.models.adapter import Adapter
from grpo.models.pretrained import Pretrained
from grpo.models.ranks import Ranks
from grpo.models.tensors.names import PEFT_PREFIX, peft_targets
from grpo.models.tensors.vllm_names import adapter_views, checkpoint_views
from grpo.spec.training import Images, Lora
from grpo.trainer.learning.weights import ExportedWeights

pytest.importorskip("vllm")


@pytest.fixture(scope="module", autouse=True)
def one_rank(tmp_path_factory):
    from vllm.distributed import cleanup_dist_env_and_memory

    vllm_names.join_ranks(0, 1, tmp_path_factory.mktemp("ranks"))
    yield
    cleanup_dist_env_and_memory()


@pytest.fixture(params=seeing_model.FAMILIES)
def own(request, tmp_path):
    model = text_model.load(
        Pretrained(str(seeing_model.save(tmp_path, request.param)), None, images=Images()), torch.bfloat16
    )
    model.bfloat16().save_pretrained(tmp_path)
    return model


def test_the_proof_holds_after_vllm_has_loaded_the_files_and_after_a_sync(own, tmp_path):
    verdict, detail = vllm_names.compared(own, *vllm_names.in_vllm(tmp_path, skip_tokenizer_init=False))
    assert verdict == "synced", detail


def test_vllm_takes_an_adapter_and_still_shares_its_frozen_weights(own, tmp_path):
    from vllm.config import set_current_vllm_config
    from vllm.lora.request import LoRARequest
    from vllm.lora.worker_manager import WorkerLoRAManager

    if "moe" in own.config.model_type and not torch.cuda.is_available():
        pytest.skip("vLLM adapts experts only on a GPU")
    config, served = vllm_names.in_vllm(tmp_path, skip_tokenizer_init=False, enable_lora=True)
    frozen = checkpoint_views(served)
    manager = WorkerLoRAManager(config, torch.device("cpu"), served.embedding_modules)
    with set_current_vllm_config(config):
        served = manager.create_lora_manager(served, config)
    assert checkpoint_views(served).keys() == frozen.keys()

    weights = ExportedWeights(own, torch.bfloat16, Ranks(torch.device("cpu")))
    weights.adapter = Adapter(own, Lora(), 0)
    sent = {name: torch.randn_like(weights.tensor("scaled", name)) for name in weights.names("scaled")}
    (folder := tmp_path / "adapter").mkdir()
    save_file(
        stored := {PEFT_PREFIX + name: each for name, each in sent.items()},
        folder / "adapter_model.safetensors",
    )
    settings = {"peft_type": "LORA", "r": 16, "lora_alpha": 16, "target_modules": peft_targets(stored)[0]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    manager.add_adapter(LoRARequest("adapter", 1, str(folder)))
    torch.testing.assert_close(adapter_views(served, manager._adapter_manager.list_adapters()[1].loras), sent)
