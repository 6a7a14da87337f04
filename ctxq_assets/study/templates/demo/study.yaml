# A small study that two cores can run in minutes. Its contexts and queries are model-written.
model: HuggingFaceTB/SmolLM2-135M-Instruct  # a hub id, or a folder
contexts: contexts.jsonl                    # id, family, and optionally system and messages
genres:
  facts: {queries: facts.csv}               # a `query` column, and optionally `id` and `group`
  advice: {queries: advice.csv}
  writing: {queries: writing.csv, train_on: facts}  # tested only, with read-outs trained on `facts`
generation:
  max_tokens: 16
readout:
  rank: 16
  permutations: 100
regeneration: 5
