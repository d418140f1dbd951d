# SPaGAN: cells train against their neighbours' networks, with no selection and no mutation.
extends: paper-lipizzaner
training:
  opponent: random
evolution:
  selection: false
  mutation:
    kind: none
