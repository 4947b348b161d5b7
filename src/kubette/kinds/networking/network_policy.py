"""NetworkPolicy. The container runtime's pod network enforces it."""

from collections.abc import Iterator
from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.api.selectors import Selector
from kubette.kinds import addresses
from kubette.kinds.printing import age_of
from kubette.registry import checks, metadata
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Strategy

_DIRECTIONS = {"ingress": "from", "egress": "to"}
DEFAULTS = Defaults({"networking.v1.NetworkPolicyPort": {"protocol": "TCP"}})


@DEFAULTS.of("networking.v1.NetworkPolicySpec")
def _default_network_policy_spec(spec: dict[str, Any]) -> None:
    spec.setdefault("policyTypes", ["Ingress", "Egress"] if "egress" in spec else ["Ingress"])


class NetworkPolicyStrategy(Strategy):
    sees_empties = (("spec",),)
    tracks_generation = True
    defaults = DEFAULTS

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        yield from metadata.validate_selector(spec["podSelector"], "spec.podSelector")
        for direction in _DIRECTIONS:
            for rule, at in checks.items(spec, direction, "spec"):
                for port, port_path in checks.items(rule, "ports", at):
                    yield from _validate_port(port, port_path)
        for peer, at in _peers(spec):
            yield from _validate_peer(peer, at)
        if len(spec["policyTypes"]) > 2:
            yield FieldError.invalid(
                "spec.policyTypes", spec["policyTypes"], "may not specify more than two policyTypes"
            )
            return
        for policy_type, at in checks.items(spec, "policyTypes", "spec"):
            yield from checks.one_of(policy_type, ("Ingress", "Egress"), at)

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        for peer, at in _peers(obj["spec"]):
            if block := peer.get("ipBlock"):
                yield from addresses.cidr_warnings(block["cidr"], f"{at}.ipBlock.cidr")
                for cidr, path in checks.items(block, "except", f"{at}.ipBlock"):
                    yield from addresses.cidr_warnings(cidr, path)

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), str(Selector.from_spec(obj["spec"]["podSelector"])) or "<none>", age_of(obj, now)]


def _peers(spec: Obj) -> Iterator[tuple[Obj, str]]:
    for direction, key in _DIRECTIONS.items():
        for rule, at in checks.items(spec, direction, "spec"):
            yield from checks.items(rule, key, at)


def _validate_port(entry: Obj, path: str) -> Errors:
    port, end, at = entry.get("port"), entry.get("endPort"), f"{path}.endPort"
    yield from checks.one_of(entry["protocol"], ("TCP", "UDP", "SCTP"), f"{path}.protocol")
    yield from checks.port_number_or_name(port, f"{path}.port")
    if end is None:
        return
    if not isinstance(port, int):
        state = "not specified" if port is None else "non-numeric"
        yield FieldError.invalid(at, end, f"may not be specified when `port` is {state}")
        return
    if end < port:
        yield FieldError.invalid(at, port, "must be greater than or equal to `port`")
    yield from checks.port_number(end, at)


def _validate_peer(peer: Obj, path: str) -> Errors:
    for key in ("podSelector", "namespaceSelector"):
        yield from metadata.validate_selector(peer.get(key), f"{path}.{key}")
    if not peer:
        yield FieldError.required(path, "must specify a peer")
    elif "ipBlock" in peer:
        yield from _validate_block(peer["ipBlock"], f"{path}.ipBlock")
        if len(peer) > 1:
            yield FieldError.forbidden(path, "may not specify both ipBlock and another peer")


def _validate_block(block: Obj, path: str) -> Errors:
    yield from checks.required(block, path, "cidr")
    if block["cidr"]:
        yield from addresses.validate_cidr(block["cidr"], f"{path}.cidr")
    if (whole := addresses.parse_cidr(block["cidr"])) is None:
        return
    for text, at in checks.items(block, "except", path):
        yield from addresses.validate_cidr(text, at)
        part = addresses.parse_cidr(text)
        if part and (part.network_address not in whole or part.prefixlen <= whole.prefixlen):
            yield FieldError.invalid(at, text, "must be a strict subset of `cidr`")
