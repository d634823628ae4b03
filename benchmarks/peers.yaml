# Each row is one way in which `versus-trl` trains a workload with a peer. A row's `options` go to peers/trl_peer.py,
# or to the module of the `peer` that it names.

# TRL samples with vLLM in its own process, and trains in bf16 with micro-batches of 16 samples.
trl: {}

# Each layer is compiled, cuDNN's attention is turned off, and vLLM does not decode the tokens to text.
trl-tuned:
  options: [--tuned]

# This is `trl-tuned` with micro-batches of twice the size.
trl-tuned-32:
  options: [--tuned, --micro-batch=32]

# This is `trl-tuned` without the forward pass that corrects for the gap between vLLM's logprobs and the
# trainer's. It is the fastest setting found for GRPOTrainer on workload W1.
trl-tuned-no-correction:
  options: [--tuned, --correction=none]

# A hybrid's cache has blocks of several hundred tokens, so short prompts gain nothing from vLLM's prefix cache.
trl-hybrid:
  options: [--tuned, --correction=none, --no-prefix-cache]
trl-hybrid-32:
  options: [--tuned, --correction=none, --no-prefix-cache, --micro-batch=32]

# This is `trl-tuned-no-correction` with Liger's kernels in place of the compiled layers. It needs `liger-kernel`.
trl-liger:
  options: [--tuned, --liger, --correction=none]

# These three are for the long samples of W2 to W4, of which a micro-batch and the cache hold fewer.
trl-long-1:
  options: [--tuned, --correction=none, --micro-batch=1, --cache-fraction=0.5]
trl-long-2:
  options: [--tuned, --correction=none, --micro-batch=2, --cache-fraction=0.5]
trl-long-liger:
  options: [--tuned, --liger, --correction=none, --micro-batch=4, --cache-fraction=0.5]

# TRL's asynchronous trainer packs shared prompts once, samples while it trains, and keeps vLLM's caches across a sync.
trl-async:
  peer: trl_async
  overrides: [training.maxStaleness=4]
# With fewer samples in flight, a long one ends sooner, and is less often dropped as too stale.
trl-async-512:
  peer: trl_async
  overrides: [training.maxStaleness=4]
  options: [--rollouts=512]
trl-async-1:
  peer: trl_async
  overrides: [training.maxStaleness=1]

# Unsloth trains a LoRA adapter like that of our cases `lora` and `lora-merged`. It needs `unsloth`.
unsloth:
  peer: unsloth
  options: [--correction=none]
