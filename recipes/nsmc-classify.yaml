# Is a Korean film review positive? An ELECTRA on 1,000 rows of each split, which is enough to debug with.
#
#   papermill nbs/03_train.ipynb out.ipynb -f recipes/nsmc-classify.yaml
#
# A full run removes subset and takes the Hub dataset e9t/nsmc (revision refs/convert/parquet) as data, with the
# tokenizer of daekeun-ml/koelectra-small-v3-nsmc. That model's weights have already seen NSMC, so a score from them
# would mean nothing.
model: electra-small
data: data/ko-reviews.tsv
tokenizer: wordpiece
objective: classify
text_column: document
label_column: label
label_names: negative,positive
block_size: 128
subset: 1000
lr: 1.0e-4
epochs: 3
