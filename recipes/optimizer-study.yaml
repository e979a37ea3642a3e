# Does Muon learn faster than AdamW? The first step of the study in docs/research.md: a learning rate for each.
#
#   papermill nbs/05_compare.ipynb out.ipynb -f recipes/optimizer-study.yaml -p data books.jsonl.gz
#
# Without data it runs on Python's own documentation, which is too little text for this many steps.
model: gpt-tiny
tokenizer: bpe
vocab_size: 4096
block_size: 128
batch_size: 32
max_steps: 500
eval_every: 50
out: runs/optimizer-study
grid:
  - {optimizer: adamw, lr: [0.002, 0.004, 0.008]}
  - {optimizer: muon, lr: [0.004, 0.008, 0.016]}
