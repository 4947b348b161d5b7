"""The node agent: one pod lifecycle over a simulated or a process runtime."""
