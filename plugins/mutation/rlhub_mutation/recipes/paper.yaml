# The paper's class of model, for 8 GPUs of 80 GB. Add --data with many more functions than the built-in ones.
env: {name: mutation}
model: meta-llama/Llama-3.1-8B-Instruct
steps: 300
tasks_per_step: 64
group_size: 8
optimizer: {lr: 1.0e-6}
sampling: {max_prompt_tokens: 2048, max_tokens: 2048, concurrency: 512}
eval: {every: 25, limit: 1000}
backend: verl
gpus: 8
micro_batch_tokens: 16384
gradient_checkpointing: true
