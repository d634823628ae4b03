"""The two ways through a model, packed and plain, and the check that chooses between them."""
