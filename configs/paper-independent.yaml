# The first control: ordinary GANs, side by side.
extends: paper-lipizzaner
evolution:
  exchange: false
  selection: false
  mutation:
    kind: none
