"""The rules of each built-in kind, found by name.

apps/v1 ReplicaSet is the class `ReplicaSetRules` in `kinds.apps.replica_set`. The package is the first word of
the group, or `core`. A version that differs from the rest has its own class, such as `HorizontalPodAutoscalerV1Rules`.
"""
