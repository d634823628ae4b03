"""Stands in for a user's own `vllm serve`, with the routes that `grpo check-sync --server` and a scorer call."""

import hashlib
from pathlib import Path

import torch
from fastapi import Depends, FastAPI, HTTPException, Request
from harness import served
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer


class Stock:
    def __init__(self, folder, withheld=None, dev_mode=True, context=64, key=None):
        """The server ignores new values of the tensor that `withheld` names."""
        self.model = AutoModelForCausalLM.from_pretrained(folder)
        self.adapters, self.reloads, self.paused = {}, [], False
        self._folder, self._withheld = str(folder), withheld
        self._context, self._key, self.refusals = context, key, []
        self.logprobs = lambda logits: logits.log_softmax(-1)
        app = FastAPI(dependencies=[Depends(self._admit)])
        app.post("/detokenize")(self.detokenize)
        app.get("/v1/models")(self.models)
        app.post("/v1/completions")(self.complete)
        app.post("/v1/load_lora_adapter")(self.load_adapter)
        app.post("/v1/unload_lora_adapter")(self.unload_adapter)
        if dev_mode:
            app.get("/get_world_size")(lambda: {"world_size": 1})
            app.get("/is_paused")(lambda: {"is_paused": self.paused})
            app.post("/pause")(lambda: setattr(self, "paused", True))
            app.post("/resume")(lambda: setattr(self, "paused", False))
            app.post("/weight_checker")(self.checksums)
            app.post("/collective_rpc")(self.reload)
        self.url = served(app)

    def _admit(self, request: Request):
        if self._key and request.headers.get("authorization") != f"Bearer {self._key}":
            raise HTTPException(401)
        if self.refusals:
            raise HTTPException(self.refusals.pop())

    def detokenize(self, body: dict):
        return {"prompt": AutoTokenizer.from_pretrained(self._folder).decode(body["tokens"])}

    def _scored(self, ids):
        rows = self.logprobs(self.model(torch.tensor([ids])).logits[0])
        return [
            None,
            *({each: {"logprob": row[each].item()}} for row, each in zip(rows, ids[1:], strict=False)),
        ]

    def models(self):
        return {"data": [{"id": "theirs", "root": self._folder, "max_model_len": self._context}]}

    def checksums(self):
        return {
            "checksums": {
                f"dp0:pp0:tp0:{name}": hashlib.sha256(tensor.detach().numpy().data).hexdigest()
                for name, tensor in self.model.named_parameters()
            }
        }

    def reload(self, body: dict):
        self.reloads.append(body["kwargs"]["weights_path"])
        for file in Path(self.reloads[-1]).glob("*.safetensors"):
            tensors = {name: each for name, each in load_file(file).items() if name != self._withheld}
            self.model.load_state_dict(tensors, strict=False)
        return {"results": [None]}

    def load_adapter(self, body: dict):
        base = AutoModelForCausalLM.from_pretrained(self._folder)
        self.adapters[body["lora_name"]] = PeftModel.from_pretrained(base, body["lora_path"])

    def unload_adapter(self, body: dict):
        del self.adapters[body["lora_name"]]

    @torch.no_grad()
    def complete(self, body: dict):
        if "prompt_logprobs" in body:
            prompts = enumerate(body["prompt"])
            return {
                "choices": [{"index": index, "prompt_logprobs": self._scored(ids)} for index, ids in prompts]
            }
        model = self.model if body["model"] == "theirs" else self.adapters[body["model"]]
        ids, chosen = torch.tensor([body["prompt"]] * body["n"]), []
        for _ in range(body["max_tokens"]):
            logprobs = model(ids).logits[:, -1].log_softmax(-1)
            ids = torch.cat([ids, logprobs.exp().multinomial(1)], 1)
            chosen.append(logprobs.gather(1, ids[:, -1:]))
        rows = zip(ids[:, len(body["prompt"]) :].tolist(), torch.cat(chosen, 1).tolist(), strict=True)
        return {
            "choices": [
                {"token_ids": tokens, "logprobs": {"token_logprobs": values}, "finish_reason": "length"}
                for tokens, values in rows
            ]
        }
