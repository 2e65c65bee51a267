from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import eventually


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def select(self, name, **labels):
        return [one for one in self.samples if one.name == f"lastro_{name}" and labels.items() <= one.labels.items()]

    def __call__(self, name, **labels):
        """The sum over the matching series, or None if there is none."""
        found = self.select(name, **labels)
        return sum(sample.value for sample in found) if found else None


async def scrape(api):
    return Scrape((await api.get("/metrics")).ok().decode())


async def scrape_until(api, is_ready):
    async def ready():
        return is_ready(scraped := await scrape(api)) and scraped

    return await eventually(ready)
