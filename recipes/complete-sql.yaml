# Turn questions into SQL, with an encoder-decoder.
#
#   papermill nbs/03_train.ipynb out.ipynb -f recipes/complete-sql.yaml
#
# A decoder, such as distilbert/distilgpt2, takes the same options. Its block_size must hold prompt and completion
# together.
model: google-t5/t5-small
data: data/questions.jsonl
objective: complete
val_fraction: 0.1
block_size: 32
batch_size: 16
lr: 1.0e-3
epochs: 3
