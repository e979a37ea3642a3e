# Masked language modelling with bert-mini, on the column `source` of a Parquet file.
#
#   papermill nbs/03_train.ipynb out.ipynb -f recipes/mlm-parquet.yaml
#
# A full run continues from the Hub's prajjwal1/bert-mini, on your own Parquet files as data.
model: bert-mini
data: data/village.parquet
text_column: source
block_size: 128
batch_size: 64
epochs: 10
save_every: 10000
schedule: linear
warmup: 0
pretrained_lr: 5.0e-5
