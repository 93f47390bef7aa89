"""Reads figures from a scrape of hostfit's /metrics."""

from itertools import pairwise

from prometheus_client.parser import text_string_to_metric_families

from bench.run import BenchError


class Scrape:
    def __init__(self, text: str) -> None:
        self._samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def total(self, name: str, **labels: str) -> float:
        named = (sample for sample in self._samples if sample.name == name)
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    def mean(self, histogram: str) -> float:
        return self.total(f"{histogram}_sum") / self.total(f"{histogram}_count")

    def median(self, histogram: str) -> float:
        """Of a histogram with no labels. It is interpolated within its bucket, as Prometheus does."""
        buckets = [(float(s.labels["le"]), s.value) for s in self._samples if s.name == f"{histogram}_bucket"]
        half = self.total(f"{histogram}_count") / 2
        for (low, below), (high, upto) in pairwise([(0.0, 0.0), *sorted(buckets)]):
            if upto >= half > 0:
                return low + (high - low) * (half - below) / (upto - below)
        raise BenchError(f"/metrics has no observations of {histogram}")
