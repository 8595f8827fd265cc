"""Reads /metrics with Prometheus's own parser."""

from prometheus_client.parser import text_string_to_metric_families


class Samples:
    def __init__(self, text):
        self.text = text
        self.all = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def total(self, name, **labels):
        matching = [
            s for s in self.all if s.name == f"tokenmend_{name}" and labels.items() <= s.labels.items()
        ]
        return sum(sample.value for sample in matching)


async def scrape(proxy):
    async with proxy.get("/metrics") as response:
        assert response.status == 200
        return Samples(await response.text())
