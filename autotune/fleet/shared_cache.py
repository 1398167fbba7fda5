"""The one cache of a fleet: what each order needs of it, and what the workers send back."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from autotune.cache import Contents, Key, Record, Trial
from autotune.cache.codecs import config_text
from autotune.tuning.results import ResultCache, Results

Excerpt = tuple[Contents, dict[Key, list[Trial]]]


def with_winners(ranked: Sequence[Record], winners: Iterable[Record]) -> list[Record]:
    """Those of a search's other shares come next to the first, so that they all race in its next order."""
    merged: dict[tuple[str, str], Record] = {}
    for record in (*ranked[:1], *winners, *ranked[1:]):
        merged.setdefault((record.family, config_text(record.config)), record)
    return list(merged.values())


class SharedCache(ResultCache):
    def add(self, results: Results) -> None:
        """The next order has them too, before they are written."""
        super().add(results)
        for key, ranked in results.records.items():
            self.contents.records[key] = [replace(record, place=place) for place, record in enumerate(ranked)]
        for key, trial in results.trials:
            self.trials(key).append(trial)
        for name, entries in results.tables.items():
            getattr(self.contents, name).update(entries)

    def for_model(self, model: str, places: Collection[tuple[str, str]], keys: Collection[Key]) -> Excerpt:
        """Until a model's form is chosen, its problems are not known, and any of its devices' may be among them."""
        keys = keys or [Key(*key) for key in self.contents.records.rows if key[:2] in places]
        return self._excerpt(keys, keys, model)

    def for_problems(self, keys: Collection[Key]) -> Excerpt:
        return self._excerpt(keys, keys)

    def for_search(self, key: Key, relatives: Iterable[Key]) -> Excerpt:
        """With the winners that may be hints: of related problems, and of this one on other devices."""
        elsewhere = (Key(*place, key.problem) for place in self._trials)
        return self._excerpt([key, *relatives, *elsewhere], [key])

    def _excerpt(self, records: Iterable[tuple[str, ...]], tried: Iterable[Key], model: str = "") -> Excerpt:
        rows = self.contents.rows
        kept = {name: rows[name] for name in ("devices", "links", "pins")}
        kept["records"] = {tuple(key): rows["records"][key] for key in records if key in rows["records"]}
        kept["plans"] = {key: text for key, text in rows["plans"].items() if key[0] == model}
        latest = {key: {(t.family, config_text(t.config)): t for t in self.trials(key)} for key in tried}
        return Contents(kept), {key: list(trials.values()) for key, trials in latest.items()}
