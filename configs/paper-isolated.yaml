# The second control: selection without exchange. A neighbourhood only ever holds its neighbours' first weights.
extends: paper-lipizzaner
evolution:
  exchange: false
