# Discs, squares, triangles and crosses, drawn by code: nothing to download.
dataset: shapes
grid: 2x2
time_limit: 50s
samples_per_generation: 30000
network:
  latent: 8
  width: 128
  batch_norm: false
training:
  learning_rate: 1e-3
