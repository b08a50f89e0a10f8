# The paper's model and sizes, for 8 GPUs of 80 GB. Add --data with Lichess puzzles; it needs Stockfish.
env: {name: chess, reward: chess-engine, think: true, show_legal: true, size: 20000}
model: Qwen/Qwen2.5-7B-Instruct
methods:
  vam: {rounds: 4}
steps: 600
tasks_per_step: 128
group_size: 8
optimizer: {lr: 1.0e-6}
sampling: {max_prompt_tokens: 1536, max_tokens: 2000, concurrency: 1024}
eval: {every: 50, limit: 1000}
backend: verl
gpus: 8
micro_batch_tokens: 16384
gradient_checkpointing: true
