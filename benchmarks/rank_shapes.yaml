# The cases of the `rank-memory` benchmark. `config` has a model's published dimensions, and `training` its layout.
32b:  # Qwen2.5-32B on 16 GPUs
  config: {model_type: qwen2, num_hidden_layers: 64, hidden_size: 5120, intermediate_size: 27648,
           num_attention_heads: 40, num_key_value_heads: 8, vocab_size: 152064}
  training: {gpus: 8, nodes: 2}
70b:  # Llama-3-70B on 64 GPUs
  config: {model_type: llama, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 28672,
           num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 128256}
  training: {gpus: 8, nodes: 8}
tiny:  # A rehearsal on the CPU
  config: {model_type: qwen2, num_hidden_layers: 2, hidden_size: 64, intermediate_size: 128,
           num_attention_heads: 4, num_key_value_heads: 2, vocab_size: 256}
  training: {gpus: 0, nodes: 4}
