# A small study that two cores can run in minutes. Its contexts and queries are model-written.
model: HuggingFaceTB/SmolLM2-135M-Instruct  # a hub id, or a folder
contexts: contexts.jsonl                    # id, family, and optionally system and messages
genres:
  facts: {queries: facts.csv}               # a `query` column, and optionally `id` and `group`
generation:
  max_tokens: 16
readout:
  rank: 32
  layers: every 3                           # or `all`, or a list
  permutations: 100
regeneration: 5
traits:
  first_person: {pattern: '\b(I|me|[Mm]y)\b'}  # 1 if the answer speaks of itself, and else 0
