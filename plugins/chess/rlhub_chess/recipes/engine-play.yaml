# The demo, on the positions of running games against Stockfish and scored by its win probabilities.
env: {name: chess, size: 500, engine_play: true}
model: HuggingFaceTB/SmolLM2-135M-Instruct
methods:
  vam: {rounds: 2}
steps: 20
tasks_per_step: 2
group_size: 12
optimizer: {lr: 3.0e-5}
sampling: {prefill: <answer>, stop: </answer>, max_tokens: 9}
eval: {limit: 32, samples: 4}
