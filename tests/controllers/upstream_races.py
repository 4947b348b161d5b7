"""The races that upstream's controllers can lose against themselves: all that a story's two sides may differ in.

Each entry rewrites the text of an object or event from a lost race into the text without it, and an event that
becomes empty is dropped. To add one, run the story until upstream ends in both ways, and say why it can.
"""

import re
from typing import NamedTuple


class Race(NamedTuple):
    why: str
    rewrites: dict[str, str]  # regular expressions, and their replacements
    stories: tuple[str, ...] = ()  # where it can happen, if not in all
    sides: tuple[str, ...] = ("upstream",)


RACES = {
    "write from a stale cache": Race(
        "A controller reports the conflict of a write that it then repeats.",
        {r"^event .*the object has been modified.*": ""},
    ),
    "pod deleted twice": Race(
        "The StatefulSet controller deletes a pod that its cache still shows, and reports the 404.",
        {r"^event .*delete Pod \S+ in StatefulSet .* not found.*": ""},
    ),
    "trigger time dropped": Race(
        "The endpoint controllers drop this annotation whenever a sync is retried.",
        {r'\s*"annotations": \{\s*"endpoints.kubernetes.io/last-change-trigger-time": "TIME"\s*\},': ""},
        sides=("upstream", "kubette"),
    ),
    "first step of a rollout unseen": Race(
        "The Deployment sees no progress when its new ReplicaSet has pods before it was counted as empty.",
        {
            r'Created new replica set (\\"app-HASH\(two\)\\")': r"ReplicaSet \1 is progressing.",
            r'(HASH\(two\)\\" is progressing.",\s*"reason": )"NewReplicaSetCreated"': r'\1"ReplicaSetUpdated"',
        },
        stories=("deployment_rolls_forward_and_back",),
    ),
}


def without_races(texts, story, side):
    for race in RACES.values():
        if side in race.sides and (not race.stories or story.__name__ in race.stories):
            for pattern, replacement in race.rewrites.items():
                texts = [re.sub(pattern, replacement, text) for text in texts]
    return [text for text in texts if text]
