"""The local backend: torch, transformers and peft in one process, on a CPU or one GPU."""
