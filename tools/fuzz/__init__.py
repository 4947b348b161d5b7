"""Sends mutated objects to a real kube-apiserver and to our registry, and reports where their answers differ."""
