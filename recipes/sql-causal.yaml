# SQL, packed to a .bin and learnt left to right in long blocks.
#
#   papermill nbs/03_train.ipynb out.ipynb -f recipes/sql-causal.yaml
#
# A full run takes your own files as data, such as "queries/**/*.sql", and may continue from a Hub model that has
# 6,144 positions, such as HuggingFaceTB/SmolLM2-135M.
model: gpt-mini
data: data/queries.jsonl
block_size: 6144
batch_size: 4
