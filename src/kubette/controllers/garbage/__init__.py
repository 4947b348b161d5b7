"""Removes what is left over: dependents, the content of namespaces, pods and Events."""
