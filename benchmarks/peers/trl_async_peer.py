"""This module trains a simple GRPORun with TRL's AsyncGRPOTrainer, and a vLLM server on the same GPU.

That trainer fills a step by tokens, so the workload's annotation `stepTokens` says how many one of our steps has. It
downloads FlashAttention 3, for which PyTorch's FlashAttention 2 stands in here, as in our own trainer.
"""

import json
import random
import subprocess
import types
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig
from trl.trainer import async_grpo_trainer
from trl.trainer.async_grpo_config import AsyncGRPOConfig
from trl.trainer.async_grpo_trainer import AsyncGRPOTrainer, AsyncRolloutLoop, Rollout, TurnRecord

from benchmarks.common import vllm_serve
from benchmarks.peers.common import MetricsWriter, agent_of, dataset_of, option_parser, reward_of
from benchmarks.peers.trl_turns import between_turns, render
from grpo.clients.replica import GENERATE
from grpo.inference.vllm.arguments import SPEED_FLAGS, UNSPLIT_FLAG, UNSPLIT_TOKENS, graph_flags
from grpo.models.forward.flash import flash
from grpo.models.sizing.memory import GIB, cache_bytes, sequences_in_flight
from grpo.models.sizing.shape import Shape
from grpo.plumbing.settings import LOOPBACK, free_port
from grpo.spec import RunSpec, load_run

NO_BLOCKS = torch.zeros(4, dtype=torch.int64)


def varlen_attention(q: Tensor, k: Tensor, v: Tensor, **given: Any) -> Tensor:
    unused = [each[:1].detach().clone() for each in (k, v)]
    mask = (given["cu_seqlens_q"], given["cu_seqlens_k"], NO_BLOCKS, given["max_seqlen_k"], -1)
    return flash(q.contiguous(), k, v, *unused, *mask, given["softmax_scale"])[0]


KERNELS = types.SimpleNamespace(flash_attn_varlen_func=varlen_attention)


class Loop(AsyncRolloutLoop):
    """This plays the workload's episodes. It keeps vLLM full from the start, and has it make no text."""

    def __init__(self, spec: RunSpec, base: Path, folder: Path, **others: Any) -> None:
        super().__init__(**others)
        self._spec, self._agent, self._score = spec, agent_of(spec, base), reward_of(spec, base, folder)
        self._tokens_per_rollout = spec.inference.max_model_len / 2

    async def _init_kv_cap(self) -> None:
        """TRL would allow only as many samples as fit in the cache at their longest."""

    async def _sample(self, prompt_ids: list[int], room: int) -> TurnRecord:
        sampling = {"max_tokens": room, "logprobs": 0, "detokenize": False, "seed": random.getrandbits(63)}
        body = {"token_ids": prompt_ids, "sampling_params": sampling, "cache_salt": f"v{self.model_version}"}
        answer = await self._retry(lambda: self._post(GENERATE, body, 1800), "generate", max_attempts=3)
        [choice] = answer["choices"]
        return TurnRecord(
            prompt_ids, choice["token_ids"], [each["logprob"] for each in choice["logprobs"]["content"]]
        )

    async def generate_one(self, prompt: Any, tools: Any, group_id: int = 0) -> Rollout:
        ids, agent, turns = render(self.tokenizer, prompt), self._agent and self._agent(), []
        limit = len(ids) + self._spec.sampling.max_tokens
        while len(ids) < limit:
            turns.append(turn := await self._sample(ids, limit - len(ids)))
            text = self.tokenizer.decode(turn.output_ids)
            if not agent or (reply := (await agent.step(text)).observation) is None:
                break
            ids = ids + turn.output_ids + between_turns(self.tokenizer, reply)
        written = [each for turn in turns for each in turn.output_ids]
        return Rollout([{"role": "assistant", "content": text}], written, turns, reward=self._score(text, ""))


def start_vllm(spec: RunSpec, port: int) -> None:
    """It gets our cache size, and the flags that we set for speed."""
    shape, context = Shape.of(AutoConfig.from_pretrained(spec.model.name)), spec.inference.max_model_len
    flags = (
        SPEED_FLAGS
        | graph_flags(sequences_in_flight(spec))
        | ({UNSPLIT_FLAG: 1} if context <= UNSPLIT_TOKENS else {})
        | {
            "--max-model-len": context,
            "--max-num-seqs": sequences_in_flight(spec),
            "--kv-cache-memory-bytes": cache_bytes(shape, spec, context, torch.cuda.mem_get_info()[1]),
            "--gpu-memory-utilization": 0.05,
            "--stream-interval": 64,
            "--weight-transfer-config": json.dumps({"backend": "nccl"}),
        }
    )
    given = ["--enable-scale-out", *(f"{name}={value}" for name, value in flags.items())]
    command, variables = vllm_serve(spec.model.name, port, given)
    subprocess.Popen(command, env=variables)


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument(
        "--rollouts", type=int, help="the most samples in flight; by default, as many as ours"
    )
    args = parser.parse_args()
    run, base, port = load_run(args.file, args.set), args.file.parent, free_port(LOOPBACK)
    spec = run.spec
    start_vllm(spec, port)
    async_grpo_trainer._flash_attn = lambda: KERNELS

    class Trainer(AsyncGRPOTrainer):
        loop_cls = Loop
        _rollout_loop_kwargs = {"spec": spec, "base": base, "folder": args.output}  # noqa: RUF012

        def training_step(self, *given: Any) -> Tensor:
            loss = super().training_step(*given)
            writer.row = {"completion_tokens": int(self._step_trained_tokens)}
            return loss

    pack_tokens = 16_384 if torch.cuda.mem_get_info()[1] > 100 * GIB else 8192
    config = AsyncGRPOConfig(
        str(args.output),
        max_steps=spec.training.steps,
        num_generations=spec.sampling.group_size,
        learning_rate=spec.training.learning_rate,
        token_budget=pack_tokens,
        gradient_accumulation_steps=round(int(run.metadata.annotations["stepTokens"]) / pack_tokens),
        max_concurrent_rollouts=args.rollouts or sequences_in_flight(spec),
        max_staleness=spec.training.max_staleness,
        vllm_server_base_url=f"http://{LOOPBACK}:{port}",
        score_centering=False,
        bf16=True,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
    )
    writer = MetricsWriter(args.output / "metrics.jsonl", reward_of(spec, base, args.output))
    trainer = Trainer(spec.model.name, args=config, train_dataset=dataset_of(spec, base), callbacks=[writer])
    # TRL would send the weights in fp32, which takes twice as long.
    dtypes = trainer.weight_transfer._weight_update_info["dtype_names"]
    dtypes[:] = ["bfloat16"] * len(dtypes)
    for layer in trainer.model.get_decoder().layers:
        layer.compile(dynamic=True, fullgraph=True)
    trainer.train()


if __name__ == "__main__":
    main()
