# CIFAR-10 (Krizhevsky). --data is the unpacked Python or binary version, or it is downloaded.
extends: images
dataset: cifar10
time_limit: 1h
