# Twenty-five Gaussians of deviation 0.05, at -4, -2, 0, 2 and 4 on both axes.
extends: ring8
dataset: grid25
grid: 5x5
time_limit: 4m
