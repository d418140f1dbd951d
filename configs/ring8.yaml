# Eight Gaussians of deviation 0.01 on the unit circle: the usual test of mode collapse.
dataset: ring8
grid: 2x4
time_limit: 1m
samples_per_generation: 120000
network:
  latent: 8
  width: 64
  batch_norm: false
training:
  batch_size: 250
  learning_rate: 1e-3
