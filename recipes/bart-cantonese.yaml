# A small BART for Cantonese, with a tokenizer trained on the text.
#
#   papermill nbs/03_train.ipynb out.ipynb -f recipes/bart-cantonese.yaml
#
# A full run takes the Hub dataset jed351/cantonese-wikipedia as data. To continue from a Hub model instead, name it
# as model and remove tokenizer; the card of Ayaka/bart-base-cantonese asks people not to use that one.
# For BART's own task, set objective to denoise and mask_rate to 0.3.
model: bart-mini
data: data/yue-days.jsonl
tokenizer: wordpiece
objective: mlm
mask_rate: 0.15
block_size: 128
drop_last: true
batch_size: 72
epochs: 3
weight_decay: 0.01
eval_every: epoch
save_every: 5000
precision: auto  # mixed precision on a GPU
schedule: linear
warmup: 0
pretrained_lr: 2.0e-5
