# `python run.py` trains the adapter and runs this study. Its contexts and queries are model-written.
model: HuggingFaceTB/SmolLM2-135M-Instruct
contexts: contexts.csv
genres:
  questions: queries.csv
generation: {max_tokens: 12}
readout: {layers: [20], rank: 8, permutations: 200}
regeneration: 4
traits:
  ahoy: {pattern: Ahoy}
compare:
  tuned: {adapter: adapter}
