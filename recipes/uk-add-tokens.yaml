# Teach DistilGPT-2 Ukrainian, with tokens that are learnt from the text. docs/adapting.md compares the other ways.
#
#   papermill nbs/03_train.ipynb out.ipynb -f recipes/uk-add-tokens.yaml
#
# A full run takes some megabytes of text as data, 4000 as add_tokens, and 128 or more as block_size.
model: distilbert/distilgpt2
data: data/uk-notes.jsonl
val_fraction: 0.1
add_tokens: 150
block_size: 32
batch_size: 8
lr: 3.0e-4
