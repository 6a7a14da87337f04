# 40 contexts in the original's seven families x 64 queries. All of them are model-written.
model: HuggingFaceTB/SmolLM2-135M-Instruct
contexts:
  - contexts.jsonl       # the paper template's 32
  - more_contexts.jsonl  # 3 personas and 5 chats, where that template draws on corpora
genres:
  requests: {queries: queries.txt}
generation:
  max_tokens: 16
readout:
  rank: 48
  layers: [10, 20, 27]   # the headline is 20, at two thirds of the depth like the original's
  permutations: 200
regeneration: 5
