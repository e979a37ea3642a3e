# Ukrainian JSON Lines to a shuffled corpus, with each text between its title, tags and year.
#
#   papermill nbs/01_prepare.ipynb out.ipynb -f recipes/metadata-corpus.yaml
#
# For a full run, copy this file and set data to your own files, such as "uk-*.jsonl.gz". tokenizer may also
# name a SentencePiece .model that you have; as it stands, one is trained on the text and stored.
data: data/uk-notes.jsonl
tokenizer: sentencepiece
vocab_size: 32000
clean: ftfy
metadata:
  title: "тема: {}"
  tags: "мітки: {}"
  date_of_publish: "рік: {:.4}"
max_tokens_per_char: 0.4
val_fraction: 0.0005
data_seed: 2357
shuffle: true
