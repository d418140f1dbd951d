# Mustangs: in each generation, each cell draws one of three losses.
extends: paper-lipizzaner
training:
  loss: [minimax, least-squares, heuristic]
