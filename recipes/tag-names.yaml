# Find the names in Ukrainian sentences: a tag for each word, from a CoNLL file.
#
#   papermill nbs/03_train.ipynb out.ipynb -f recipes/tag-names.yaml
#
# The sample is small enough to learn from scratch. For real text, remove tokenizer and lr, and take a pretrained
# encoder that knows the language and keeps case, such as distilbert/distilbert-base-multilingual-cased.
model: modernbert-tiny
data: data/uk-names.conll
tokenizer: wordpiece
objective: tag
block_size: 64
batch_size: 16
lr: 0.002
epochs: 4
