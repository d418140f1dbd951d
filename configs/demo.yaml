# Discs, squares, triangles and crosses, drawn by code: nothing to download.
dataset: shapes
grid: 2x2
time_limit: 40s
samples_per_generation: 30000
network:
  latent: 16
