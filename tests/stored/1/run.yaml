dataset: files
grid: 1x2
niches: 2
generations: 1
samples_per_generation: 64
score_samples: 50
network: {latent: 2, width: 4}
training: {batch_size: 16}
