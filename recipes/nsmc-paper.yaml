# The whole study of nbs/paper.ipynb, on the Naver sentiment movie corpus:
#   papermill nbs/paper.ipynb out.ipynb -f recipes/nsmc-paper.yaml -p data ratings_train.txt -p test_data ratings_test.txt
vocab_size: 8000
block_size: 64
batch_size: 32
steps: 2500
ablation_steps: 400
adapt_steps: 100
train_rows: 200,1000,5000
epochs: 5
val_fraction: 0.01
