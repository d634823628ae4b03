"""A model's tensors by name, as its files, transformers, peft and vLLM have them."""
