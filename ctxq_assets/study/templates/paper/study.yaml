# The full-size study: 50 contexts x (144 UltraChat + 48 Betley + 48 Dolly) queries.
# It follows the original's recipe, not its wording: contexts.jsonl is model-written.
# To read a corpus from a local copy, add its path, as in {corpus: dolly, file: dolly.jsonl}.
model: Qwen/Qwen2.5-7B-Instruct
contexts:
  - contexts.jsonl        # 32 written contexts
  - {corpus: personahub}  # 8 more personas
  - {corpus: wildchat}    # 10 chat openings
genres:
  uc: {queries: {corpus: ultrachat}, sample: 144, match_lengths: betley}
  betley: {queries: {corpus: betley}}
  dolly: {queries: {corpus: dolly}, sample: 48, match_lengths: betley, train_on: uc}
generation:
  max_tokens: 512
readout:
  rank: 48
  headline_layer: 18
  selection: press
  permutations: 1000
  permute: cells  # the original's null. Its p is too small: delete this line for a sound one
  bootstrap: 2000
seed: 42

# Fill in the first three. To use this machine's GPU instead, delete the block.
gce:
  project:
  region:
  bucket:
  gpus: 4
  max_gpu_hours: 12
