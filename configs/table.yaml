# Your own table: --data is CSV, Parquet or a workbook, or a .npy array with a row for each sample.
dataset: files
time_limit: 3m
samples_per_generation: 100000
network:
  kind: auto
  width: 128
  batch_norm: false
training:
  batch_size: 250
  learning_rate: 1e-3
