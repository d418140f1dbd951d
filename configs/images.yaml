# Your own pictures: --data is a folder, a zip or tar archive, or a .npy or .npz array.
dataset: files
time_limit: 20m
samples_per_generation: auto
score_samples: 400
network:
  kind: auto
  latent: 64
training:
  batch_size: auto
  learning_rate: auto
evolution:
  fitness_samples: 64
