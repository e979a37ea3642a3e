# Predict the rent of a flat from its description.
#
#   papermill nbs/03_train.ipynb out.ipynb -f recipes/regress-rents.yaml
#
# A column of numbers that is called score or label needs no label_column.
model: sentence-transformers/all-MiniLM-L6-v2
data: data/rents.csv
objective: regress
label_column: rent
val_fraction: 0.15
block_size: 32
batch_size: 16
lr: 1.0e-4
epochs: 4
