# Each row is one way in which `versus-trl` trains a workload with `grpo run`. A row may have these fields:
#   overrides               These change the workload's spec, as `grpo run --set` does. MODEL stands for the run's model.
#   options                 These are further options for `grpo run`.
#   must_reach_token_limit  If this is true, the case fails unless some completion reaches sampling.maxTokens.

# The workload runs as it is written: on-policy, with the trainer and vLLM sharing weights on one GPU.
shared: {}

# Sampling may run one step ahead of training.
stale:
  overrides: [training.maxStaleness=1]

# This is `stale`, and sampling waits during an update.
paused:
  overrides: [training.maxStaleness=1, weightSync.pause=true]

# Sampling may run four steps ahead, and a step takes the first groups that finish.
asynchronous:
  overrides: [training.maxStaleness=4, training.stragglers=replace]

# This is `asynchronous`, and unfinished samples keep their caches across a sync.
kept-caches:
  overrides: [training.maxStaleness=4, training.stragglers=replace, weightSync.keepCaches=true]

# This is `kept-caches`, but sampling may run only one step ahead.
kept-caches-1:
  overrides: [training.maxStaleness=1, training.stragglers=replace, weightSync.keepCaches=true]

# This is `kept-caches`, but a step waits for its own groups, so no long answer is sampled in vain.
kept-caches-wait:
  overrides: [training.maxStaleness=4, weightSync.keepCaches=true]

# This repeats `shared` on the compile caches that the earlier cases left, and also saves a checkpoint.
warm:
  overrides: [checkpoint.everySteps=6]

# Micro-batches have twice the default size, which spares the host half of its work.
large-packs:
  overrides: [training.microBatchTokens=16384]

# The trainer's routers choose their own experts, as TRL's do.
no-replay:
  overrides: [algorithm.replayRouting=false]

# vLLM frees its memory while the trainer updates the weights.
sleep:
  overrides: [weightSync.sleep=true]

# Only a LoRA adapter is trained and sent to vLLM.
lora:
  overrides: [weightSync.mode=lora]

# Only a LoRA adapter is trained, and each sync merges it into vLLM's weights.
lora-merged:
  overrides: ["training.lora={}"]

# The weights reach vLLM through files.
checkpoint:
  overrides: [weightSync.mode=checkpoint]

# The weights reach vLLM over NCCL. The trainer and vLLM each ask for a GPU, and both are given the first.
nccl:
  overrides: [inference.gpus=1]
  options: ["--gpus=0,0"]

# The trainer saves memory with an 8-bit optimizer and gradient checkpointing.
8bit:
  overrides: [training.optimizer=adamw_8bit, training.gradientCheckpointing=true]

# These are the settings of the `sizes` suite for a large model on one card, with an adapter.
lora-large:
  overrides:
  - weightSync.mode=lora
  - training.promptsPerStep=8
  - training.maxStaleness=1
  - training.gradientCheckpointing=true
  - inference.maxModelLen=8192

# A teacher of the policy's own size scores every sample, on the same GPU.
teacher:
  overrides: [algorithm.teacher.name=MODEL]

# A critic of the policy's own size gives the advantages.
critic:
  overrides: [algorithm.advantage=critic]

# Each step trains one group of completions with up to 16,384 tokens each.
16k:
  overrides:
  - sampling.maxTokens=16384
  - inference.maxModelLen=16896
  - training.promptsPerStep=1
  - training.gradientCheckpointing=true
  # Eight coin tosses are all equal once in 128 steps. Such a group has no gradient, so another is sampled.
  - algorithm.refills=2
  must_reach_token_limit: true
