# Learns a skill: to find a back-rank mate among four shuffled moves, where guessing scores 25%.
env: {name: chess, family: back-rank, size: 4000, max_moves: 4}
model: HuggingFaceTB/SmolLM2-135M-Instruct
methods:
  grpo: {entropy: 0.1}
steps: 200
tasks_per_step: 8
group_size: 8
optimizer: {lr: 1.0e-5, warmup_steps: 3}
sampling: {prefill: <answer>, stop: </answer>, max_tokens: 9}
eval: {limit: 300}
