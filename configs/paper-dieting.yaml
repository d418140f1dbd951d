# Data dieting: each cell trains on its own fixed half of the data.
extends: paper-lipizzaner
data_fraction: 0.5
