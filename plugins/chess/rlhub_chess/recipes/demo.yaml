# Learns the format, which is to name a legal move, in about two minutes on two cores.
env: {name: chess, size: 500}
model: HuggingFaceTB/SmolLM2-135M-Instruct
methods:
  vam: {rounds: 2}
steps: 8
tasks_per_step: 2
group_size: 12
optimizer: {lr: 3.0e-5}
sampling: {prefill: <answer>, stop: </answer>, max_tokens: 9}
eval: {limit: 32, samples: 4}
