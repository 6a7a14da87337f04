# What does instruction tuning change? The base model has no chat template, so it is given a plain one.
model: HuggingFaceTB/SmolLM2-135M-Instruct
contexts: ../lora_leak/contexts.csv
genres:
  questions: ../lora_leak/queries.csv
generation: {max_tokens: 12}
readout: {layers: [20], rank: 8, permutations: 200}
regeneration: 4
compare:
  base: {name: HuggingFaceTB/SmolLM2-135M, chat_template: plain}
