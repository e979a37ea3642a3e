# Pretrain a small encoder on Korean film reviews, without their labels. It is the first step of the whole job in
# docs/training.md.
#
#   papermill nbs/03_train.ipynb out.ipynb -f recipes/nsmc-pretrain.yaml
#
# A full run takes NSMC's 150,000 training reviews as data, and 64 as batch_size.
model: modernbert-tiny
data: data/ko-reviews.tsv
objective: mlm
tokenizer: wordpiece
vocab_size: 6000
packing: documents
block_size: 64
epochs: 12
# With half of the words hidden whole, a gap cannot be filled from its own word, so the model must read the review.
mask_rate: 0.5
whole_words: true
