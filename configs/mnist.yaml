# Handwritten digits (LeCun, Cortes and Burges). --data is a folder of IDX files, or they are downloaded.
dataset: mnist
time_limit: 10m
samples_per_generation: 60000
