# Learns to write one test, in under ten minutes on two cores.
env: {name: mutation, max_tests: 1, test_share: 0.3}
model: HuggingFaceTB/SmolLM2-135M-Instruct
warm_start: {steps: 15, batch_size: 4, lr: 5.0e-5}
steps: 16
tasks_per_step: 3
group_size: 12
optimizer: {lr: 2.0e-5, schedule: linear}
sampling: {prefill: "```python\nassert", max_tokens: 32}
eval: {samples: 4}
