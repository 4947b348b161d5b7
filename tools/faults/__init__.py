"""Breaks real kubette and etcd processes under load, and checks what their clients saw."""
