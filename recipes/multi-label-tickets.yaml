# Give each message to a shop all the labels that apply, which may be none.
#
#   papermill nbs/03_train.ipynb out.ipynb -f recipes/multi-label-tickets.yaml
#
# The lists in the column "labels" make this multi-label. The threshold is chosen on the validation rows, so keep
# enough of those.
model: sentence-transformers/all-MiniLM-L6-v2
data: data/tickets.jsonl
objective: classify
val_fraction: 0.15
block_size: 48
batch_size: 16
lr: 2.0e-4
epochs: 4
