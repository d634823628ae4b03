"""Makes groups as an env worker does, from turns that a test writes in the model's place."""

import harness

from grpo.clients.messages import Completion, Task, Version
from grpo.env.groups import GroupBuilder
from grpo.env.workload import Workload


class Maker:
    def __init__(self, model, folder, source, environment, **changes):
        usual = {"env": {"rewardRetries": 0, "processes": 2}, "sampling": {"groupSize": 2, "maxTokens": 200}}
        files = {"r.py": source, "neighbour.py": "VALUE = 7"} | changes.pop("files", {})
        self.spec = harness.spec(
            model=model, environment=environment, files=files, **harness.merged(usual, changes)
        )
        self.workload = Workload(self.spec, folder, folder, {})
        self.requests = []

    def make(self, *turns, kind="train", scorer=None):
        """Each turn is a text or token ids, for all samples alike; by default the two say a and b.

        A function in their place gets each prompt's text, and returns the turn.
        """

        def generate(request):
            self.requests.append(request)
            prompt = self.workload.tokenizer.inner.decode(request.prompt_ids)
            if turns and callable(turns[0]):
                return [self._completion(turns[0](prompt), request) for _ in range(request.size)]
            turn = prompt.count("<start>assistant") - 1
            said = [turns[turn]] * request.size if turns else "ab"[: request.size]
            return [self._completion(each, request) for each in said]

        task = Task(attempt=1, kind=kind, step=6, slot=0, tries=0)
        return GroupBuilder(self.spec, self.workload, task, generate).make_group(scorer)

    def rewards(self, *turns):
        return [sample.reward for sample in self.make(*turns).samples]

    def _completion(self, said, request):
        tokenizer, room = self.workload.tokenizer, request.max_tokens
        end = tokenizer.inner.eos_token_id if self.workload.inputs.images else 2
        ids = [*tokenizer.encode([said], False)[0], end] if isinstance(said, str) else said
        finish_reason, ids, version = "stop" if len(ids) <= room else "length", ids[:room], Version(1, 5)
        return Completion(
            token_ids=ids,
            images=list(request.images),
            logprobs=[-1] * len(ids),
            finish_reason=finish_reason,
            oldest=version,
            newest=version,
        )
