"""The store on etcd, which several servers can share. Only `settings` works without the `etcd` extra."""
