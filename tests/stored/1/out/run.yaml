version: 1
run: 61049f487340
request: 0251ef8c0155eeb6f91f5ea8ef32df31b572816baba04b20b5441f4dfa7ddffc
config:
  dataset: files
  split: train
  image_size: auto
  name: run
  grid: 1x2
  neighbourhood: von-neumann
  radius: 1
  generations: 1
  time_limit:
  min_nodes: 1
  seed: 0
  lockstep: false
  samples_per_generation: 64
  niches: 2
  data_fraction: 1.0
  scorer: fourier
  score_samples: 50
  network: {kind: perceptron, latent: 2, width: 4, batch_norm: true, minibatch_deviation: true}
  training:
    loss: [non-saturating]
    batch_size: 16
    learning_rate: 0.002
    betas: [0.0, 0.99]
    weight_decay: 0.4
    discriminator_every: 1
    opponent: selected
    penalty: 0.1
    augment: false
    centred: false
    average_decay: 0.995
    precision: auto
  evolution:
    exchange: true
    selection: true
    screening: true
    tournament: all
    averaging: true
    fitness: average
    measure: rank
    fitness_samples: 200
    replacement: offspring
    mutation: {kind: log-normal, probability: 1.0, scale: 0.1, bound: 1.5}
  mixture: {method: fitted, objective: fid, balance: 1.0, sigma: 0.01, snapshots: 4}
data:
  sha256: 60c0801e83a30e5c11f6656772778fbc667b99ea2ec0b7b449aecde8ea26c4ea
  samples: 32
  shape: [2]
scorer: fourier-5576da94f7de
niches: [1, 0]
versions: {lipnode: 0.1.0, torch: 2.14.1, python: 3.11.7}
hardware: {fixture: 1 CPU core}
