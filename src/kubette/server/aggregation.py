"""API groups that are not the registry's."""


class Aggregator:
    generation = 0

    def __init__(self, *parts): ...
    def group_versions(self):
        return []

    def route(self, group, version):
        return None

    def remote_route(self, group, version):
        return None

    def remote_paths(self):
        return []

    async def close(self): ...
