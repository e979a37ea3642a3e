# A raw crawl to a Ukrainian corpus: repaired, without menus, addresses, other languages, junk and near copies.
#
#   lmnb preview -f recipes/curate-crawl.yaml      # the data sheet of a sample, in seconds
#   papermill nbs/01_prepare.ipynb out.ipynb -f recipes/curate-crawl.yaml
#   lmnb export FOLDER clean.jsonl.gz --dropped dropped.jsonl.gz
#
# For a full run, copy this file, set data to your own files, such as "crawl/*.jsonl.gz", and raise vocab_size.
data: data/crawl.jsonl
on_error: skip
clean: [encoding, nfc, repeated_lines, pii]
language: uk
quality: true  # or the thresholds to change, such as {digits: 0.6}
dedup: near
tokenizer: bpe
vocab_size: 1000
