# Lipizzaner on MNIST as published (Schmiedlechner et al. 2018; Toutouh, Hemberg and O'Reilly 2019 and 2020).
dataset: mnist
grid: 3x3
generations: 200
samples_per_generation: 60000
niches: 1
# Otherwise a cell that is ahead wins its neighbours' tournaments by age alone, and its lineage fills the grid.
lockstep: true
network:
  kind: perceptron
  latent: 64
  width: 256
  batch_norm: false
  minibatch_deviation: false
training:
  loss: non-saturating
  batch_size: 100
  learning_rate: 2e-4
  betas: [0.5, 0.999]
  weight_decay: 0
  discriminator_every: 2
  # The original code trains the selected pair together. The papers' text draws an opponent for each batch: `random`.
  opponent: selected
  augment: false
  centred: false
  average_decay: 0
evolution:
  tournament: 2
  screening: false
  averaging: false
  fitness: average
  measure: bce
  fitness_samples: 1000
  replacement: best
  mutation:
    kind: gaussian
    # Before each batch, with this probability, the rate moves by 1e-4 times a normal draw of deviation 2e-4.
    probability: 0.5
    scale: 2e-8
    bound: 10
mixture:
  method: evolved
  sigma: 0.01
  snapshots: 0
