# Learns more than the format: to pick the back-rank mate among four shuffled moves, where guessing scores 25%.
env: {name: chess, family: back-rank, size: 5000, max_moves: 4}
model: HuggingFaceTB/SmolLM2-135M-Instruct
steps: 120
tasks_per_step: 8
# Replies soon agree. A large group still finds the rare other move, and equal replies are computed once.
group_size: 32
optimizer: {lr: 1.0e-5, warmup_steps: 3, schedule: linear}
sampling: {prefill: <answer>, stop: </answer>, max_tokens: 9, concurrency: 256}
eval: {limit: 400}
