"""Runs users' code unchanged on the cluster's clock, with one thread at a time and a network in memory.

`threads` decides who runs. `locks`, `sockets`, `clocks` and `libraries` change the standard library and a few others
for the length of a run, so that each wait goes through `threads`. Threads from before the run see no change.
"""
