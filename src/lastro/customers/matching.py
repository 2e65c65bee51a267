"""Matching names against a sanctions list, whatever their accents, case, order and small differences of spelling."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

import msgspec
from anyascii import anyascii
from rapidfuzz import fuzz, process

WORD_SIMILARITY = 80
RUN_TOGETHER_SIMILARITY = 94
_SHORTEST_FUZZY_WORD = 5

# Particles and legal forms, which come and go between spellings of one name.
_NOISE = re.compile(
    r"d[aeo]s?|e|del|la|[aeu]l|b[ei]n|ibn|bint|v[ao]n|the|of|and"
    r"|ltda?|limited|sa|me|epp|eireli|llc|inc|co|corp"
)


class ListedParty(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    aliases: tuple[str, ...] = ()
    tax_id: str | None = None
    birth_date: str | None = None
    reference: str | None = None


def words_of(name: str) -> list[str]:
    plain = re.sub(r"['`]|\bs[./]a\b", "", anyascii(name).lower())
    words = re.findall(r"[a-z0-9]+", plain)
    return [word for word in words if not _NOISE.fullmatch(word) and len(word) > 1] or words


def is_same_name(shared: int, one: int, other: int) -> bool:
    """Given how many words two names have, and share. One may leave out a word of the other, or more if 3 remain."""
    shorter, longer = sorted((one, other))
    return shared == shorter and (longer == shorter or (shorter == 2 and longer == 3) or shorter >= 3)


class ListIndex:
    def __init__(self, parties: Sequence[ListedParty]) -> None:
        self._by_tax_id = defaultdict[str | None, list[ListedParty]](list)
        self._names: list[tuple[list[str], ListedParty]] = []
        self._names_with = defaultdict[str, list[int]](list)
        for party in parties:
            self._by_tax_id[party.tax_id].append(party)
            for name in (party.name, *party.aliases):
                for word in set(words := words_of(name)):
                    self._names_with[word].append(len(self._names))
                self._names.append((words, party))
        self._run_together = ["".join(words) for words, _ in self._names]
        self._vocabulary = list(self._names_with)
        self._similar_words = lru_cache(maxsize=20_000)(self._find_similar_words)

    def matches(self, name: str, tax_id: str | None) -> list[ListedParty]:
        words = words_of(name)
        similar = [self._similar_words(word) for word in words]
        touched = Counter(index for variants in similar for index in {i for v in variants for i in self._names_with[v]})
        found = [
            index
            for index, count in touched.items()
            if count >= min(len(words), len(listed := self._names[index][0]))
            and is_same_name(_shared_words(similar, listed), len(words), len(listed))
        ]
        # "Abdul Rahman" and "Abdulrahman" have no word in common.
        close = process.extract(
            "".join(words), self._run_together, scorer=fuzz.ratio, score_cutoff=RUN_TOGETHER_SIMILARITY, limit=None
        )
        found += [index for _, _, index in close if words]
        parties = [*(self._by_tax_id.get(tax_id, ()) if tax_id else ()), *(self._names[index][1] for index in found)]
        return list(dict.fromkeys(parties))

    def _find_similar_words(self, word: str) -> frozenset[str]:
        close = process.extract(word, self._vocabulary, scorer=fuzz.ratio, score_cutoff=WORD_SIMILARITY - 5, limit=None)
        return frozenset(
            other
            for other, score, _ in close
            if other == word
            or (score >= WORD_SIMILARITY and max(len(word), len(other)) >= _SHORTEST_FUZZY_WORD)
            or (len(word) == len(other) >= 8)  # two vowels of a long name, as in Mohammed and Muhammad
        )


def _shared_words(similar: Sequence[frozenset[str]], listed: Sequence[str]) -> int:
    """Pairs each word at most once, those with the fewest choices first."""
    left = list(listed)
    for variants in sorted(similar, key=lambda variants: len(variants.intersection(listed))):
        if partner := next((word for word in left if word in variants), None):
            left.remove(partner)
    return len(listed) - len(left)
