# CelebA's aligned faces (Liu, Luo, Wang and Tang). --data holds img_align_celeba, as a folder or a zip.
extends: images
dataset: celeba
image_size: 64
time_limit: 2h
