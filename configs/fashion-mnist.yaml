# Articles of clothing (Zalando Research), in MNIST's format.
extends: mnist
dataset: fashion-mnist
