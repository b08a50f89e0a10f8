# Learns to write a test that passes and kills, in under ten minutes on two cores.
env: {name: mutation, test_share: 0.25}
model: HuggingFaceTB/SmolLM2-135M-Instruct
warm_start: {steps: 20, batch_size: 4, lr: 5.0e-5}
steps: 20
tasks_per_step: 4
group_size: 8
optimizer: {lr: 1.0e-5}
sampling: {prefill: "```python\n", max_tokens: 80}
eval: {samples: 4}
