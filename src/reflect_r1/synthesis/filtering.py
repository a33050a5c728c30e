"""The rule filter of Appendix C: which stages of a teacher's rollouts are worth imitating, and how many of each."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol

PASSING = RIGHT, ABSTAINED, OVERTURNED, IMITATED_MISTAKE = "right", "abstained", "overturned", "imitated_mistake"


@dataclass(frozen=True)
class Rule:
    """What the filter keeps.

    Attributes:
        abstention_share: The share of honest abstentions to aim for, in a stage that may abstain.
        overturn_share: The share of answers that overturn a wrong first one to aim for, in a stage that quotes it.
        balance: Keep as many of each stage. Otherwise all that pass are kept, and the shares play no part.
        size: The most stages to keep in all.
        keep_wrong: Imitate the teacher's wrong answers and guesses too.
    """

    abstention_share: float = 0.2
    overturn_share: float = 0.3
    balance: bool = True
    size: int | None = None
    keep_wrong: bool = False
    seed: int = 0

    def verdict(self, rollout: Rollout, name: str, protocol: Protocol) -> str:
        """One of `PASSING`, or why the stage should not be imitated."""
        record, stage = rollout.stages[name], protocol.stages[name]
        if record.ending != "answered":
            return str(record.ending)
        if stage.tools and not record.found_frames:
            return "no_valid_search"
        if any(search.error for search in record.searches):
            return "failed_call"
        if mistake := _mistake(rollout, name, protocol):
            return IMITATED_MISTAKE if self.keep_wrong else mistake
        if record.abstained:
            return ABSTAINED
        first = rollout.stages[stage.quotes[0]] if stage.quotes else None
        return OVERTURNED if first and first.answer is not None and not first.right else RIGHT

    def choose(self, verdicts: Mapping[str, Sequence[str]]) -> dict[str, set[int]]:
        """Given each stage's verdict on each rollout, the places of those to keep."""
        # One order for all stages, so that most kept stages share a question, and with it an overview in SFT.
        order = list(range(len(next(iter(verdicts.values())))))
        random.Random(self.seed).shuffle(order)
        passed = {name: [place for place in order if of[place] in PASSING] for name, of in verdicts.items()}
        most = len(order) if self.size is None else self.size // len(passed)
        if not self.balance:
            return {name: set(places[:most]) for name, places in passed.items()}
        count = min(most, *map(len, passed.values()))
        return {name: self._draw(places, verdicts[name], count) for name, places in passed.items()}

    def _draw(self, places: list[int], verdicts: Sequence[str], count: int) -> set[int]:
        """Rare kinds up to their shares, then plain answers, and more of the rare kinds only if those run out."""
        reserved: list[int] = []
        for kind, share in ((ABSTAINED, self.abstention_share), (OVERTURNED, self.overturn_share)):
            wanted = max(round(share * count), share > 0 and count > 1)
            reserved += [place for place in places if verdicts[place] == kind][:wanted]
        plain_first = sorted(places, key=lambda place: verdicts[place] in (ABSTAINED, OVERTURNED))
        return set(list(dict.fromkeys(reserved + plain_first))[:count])


def _mistake(rollout: Rollout, name: str, protocol: Protocol) -> str | None:
    record, stage = rollout.stages[name], protocol.stages[name]
    frames = rollout.evidence([*stage.evidence_from, name])
    if record.abstained:
        known_to_show = rollout.question.evidence_spans and rollout.question.showing_answer(frames)
        return "needless_abstention" if known_to_show else None
    if not record.right:
        return "wrong"
    blind = stage.may_abstain and not (frames or stage.sees_overview or stage.continues)
    return "guessed_without_frames" if blind else None
