"""The helper process, which makes namespaces and starts containers for kubette.

kubette has threads, so it can neither enter a user namespace nor fork safely. The helper has one thread, and imports
only the standard library and this package. It is process 1 of a pid namespace that holds every container, so when it
ends, the kernel removes every process, mount and link. `kubette.node.runtimes.launcher` is kubette's side of it.
"""
