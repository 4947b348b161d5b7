"""The strategy of each built-in kind, found by name.

apps/v1 ReplicaSet is the class `ReplicaSetStrategy` in `kinds.apps.replica_set`. The package is the first word of the
group, or `core`. A large kind is a package, with the class in its module `strategy`. A version that differs from the
rest has its own class, such as `HorizontalPodAutoscalerV1Strategy`.
"""
