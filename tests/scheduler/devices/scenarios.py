"""Seeded scenarios of one node, its slices and classes, and a few pods that claim devices there in turn."""

from random import Random
from typing import NamedTuple

from tests.scheduler.devices.objects import claiming, device, device_class, resource_claim, resource_slice, wanting
from tests.scheduler.objects import REQUIRED, among, node


class Scenario(NamedTuple):
    name: str
    node: dict
    slices: list
    classes: list
    turns: list  # each a pod, and the claims that are created for it


def scenario(seed):
    random, name = Random(seed), f"s{seed}"
    driver = f"{name}.example.com"
    slices = _slices(random, name, driver)
    classes = [
        device_class(f"{name}-any", f'device.driver == "{driver}"', config=_config(random, driver)),
        device_class(f"{name}-some", f'device.driver == "{driver}"', _selector(random, driver)),
    ]
    turns, earlier = [], []
    # Upstream takes slices in a random order, and later pods would see what follows from that.
    for turn in range(random.randint(1, 3) if len(slices) == 1 else 1):
        claims = [_claim(random, f"{name}-{turn}-{n}", name, driver) for n in range(random.choice([1, 1, 1, 2]))]
        names = [each["metadata"]["name"] for each in claims]
        shared = [random.choice(earlier)] if earlier and random.random() < 0.3 else []
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
        affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
        pod = claiming(f"{name}-{turn}", *names, *shared, affinity=affinity, tolerations=[{"operator": "Exists"}])
        turns.append((pod, claims))
        earlier += names
    return Scenario(name, node(name, labels={"rack": name, "row": name}), slices, classes, turns)


def _devices(random, driver, prefix, count):
    made = []
    for n in range(count):
        each = device(f"{prefix}{n}", model=random.choice("ab"), numa=random.randrange(2), fast=random.random() < 0.5)
        each["attributes"][random.choice(["firmware", f"{driver}/firmware"])] = {
            "version": f"1.{random.randrange(3)}.0"
        }
        if random.random() < 0.8:
            each["attributes"]["bus.example.com/root"] = random.choice([{"int": 1}, {"bool": True}, {"string": "1"}])
        each["capacity"] = {"memory": {"value": random.choice(["16Gi", "40Gi", "80G"])}}
        made.append(each)
    return made


def _slices(random, name, driver):
    def one(suffix, count, prefix=None, **options):
        if not options.keys() & {"nodeSelector", "allNodes"}:
            options["nodeName"] = name
        devices = _devices(random, driver, prefix or suffix, count)
        return resource_slice(f"{name}-{suffix}", devices, driver=driver, **{"pool": name, **options})

    shape, size = random.random(), random.randint(2, 6)
    if shape < 0.45:
        return [one("a", size)]
    if shape < 0.52:
        return [one("a", size, nodeSelector=among("rack", random.choice([name, name, name, "other"])))]
    if shape < 0.55:
        return [one("a", size, allNodes=True)]
    if shape < 0.62:
        return [one("a", size, of=2)]  # a slice is still missing
    if shape < 0.72:
        return [one("a", size // 2, of=2), one("b", size // 2, of=2)]
    if shape < 0.82:
        return [one("a", size, generation=1), one("b", size, generation=2), one("c", size, "b", generation=0)]
    if shape < 0.86:
        return [one("a", size, of=2), one("b", 1, "a", of=2)]  # a device name is given twice
    second = random.choice([{}, {"nodeSelector": among("row", name)}, {"nodeSelector": among("rack", name)}])
    return [one("a", size // 2, nodeSelector=among("rack", name)), one("b", size // 2, pool="other", **second)]


def _selector(random, driver):
    own = f'device.attributes["{driver}"]'
    return random.choice(
        [
            f'{own}.model == "{random.choice("ab")}"',
            f"{own}.numa == {random.randrange(2)}",
            f"{own}.fast",
            f'{own}.firmware.isGreaterThan(semver("1.0.0"))',
            f'device.capacity["{driver}"].memory.compareTo(quantity("40Gi")) >= 0',
            f"cel.bind(a, {own}, a.fast || a.numa == 1)",
            '"root" in device.attributes["bus.example.com"]',
            'device.attributes["bus.example.com"].?root.hasValue()',
            '!("none.example.com" in device.attributes) && size(device.capacity["none.example.com"]) == 0',
        ]
    )


def _option(random, name, driver):
    expressions = [_selector(random, driver)] if random.random() < 0.35 else []
    if random.random() < 0.03:
        expressions.append(random.choice([f'device.attributes["{driver}"].{key}' for key in ("model", "absent")]))
    count = random.choices([1, 2, 3, "All", 33], [50, 22, 8, 12, 1])[0]
    return wanting(count, *expressions, of=f"{name}-{random.choices(['any', 'some', 'missing'], [70, 28, 1])[0]}")


def _config(random, driver, requests=()):
    made = []
    for n in range(random.choice([0, 0, 1, 2])):
        named = {"requests": random.sample(requests, random.randint(0, min(2, len(requests))))} if requests else {}
        made.append({"opaque": {"driver": driver, "parameters": {"number": n}}, **named})
    return made


def _claim(random, claim_name, name, driver):
    wanted, names = [], []
    for n in range(random.choice([1, 1, 2, 2, 3])):
        names.append(f"r{n}")
        if random.random() < 0.25:
            wanted.append([_option(random, name, driver) for _ in range(random.randint(2, 3))])
            names += [f"r{n}/s0", f"r{n}/s1"]
        else:
            wanted.append(_option(random, name, driver) | ({"adminAccess": True} if random.random() < 0.15 else {}))
    attributes = [f"{driver}/numa", f"{driver}/model", f"{driver}/firmware", "bus.example.com/root"]
    constraints = [
        {"matchAttribute": random.choice(attributes), "requests": random.sample(names, random.randint(0, len(names)))}
        for _ in range(random.choice([0, 0, 1, 1, 2]))
    ]
    return resource_claim(claim_name, *wanted, constraints=constraints, config=_config(random, driver, names))
