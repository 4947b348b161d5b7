"""Reads /metrics as Prometheus would."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, text):
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def matching(self, metric, /, **labels):
        return [each for each in self.samples if each.name == metric and labels.items() <= each.labels.items()]

    def __call__(self, metric, /, **labels):
        """The sum over the series that have these labels, or None if there is none."""
        found = self.matching(metric, **labels)
        return sum(each.value for each in found) if found else None

    def shapes(self):
        """The type, label names and buckets of each family that has samples."""
        return {
            family.name: (
                family.type,
                {name for each in family.samples for name in each.labels},
                {each.labels.get("le") for each in family.samples},
            )
            for family in self.families
            if family.samples
        }


def scrape(scope):
    return Scrape(scope.metrics.exposition().decode())
