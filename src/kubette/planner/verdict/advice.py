"""Says which kind of node would help the pods that stay pending."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from kubette.api.objects import Obj, controller_of, dig, labels_of, name_of, namespace_of, uid_of
from kubette.api.pods import amounts_of, pod_requests, selects_node, untolerated_taints
from kubette.api.resources import NODES
from kubette.api.selectors import matches_node_selector
from kubette.planner.changes.add_nodes import lasting_taints
from kubette.planner.changes.targets import zone_of
from kubette.planner.dumps.assumed_storage import reach_of
from kubette.planner.dumps.dump import is_daemon
from kubette.planner.dumps.notes import about, some
from kubette.planner.simulation.cluster import Simulation
from kubette.planner.verdict.pending import volume_places, volumes_of
from kubette.planner.why import amount_text


def node_advice(simulation: Simulation, pods: Iterable[Obj], lost_zones: set[str], tried: Obj) -> list[str]:
    """`tried` is the node that more of did not help."""
    kinds = {_kind_of(node): node for node in reversed(simulation.dump.all(NODES)) if _is_model(simulation, node)}
    models = sorted(
        (node for kind, node in kinds.items() if kind != _kind_of(tried) and zone_of(node) not in lost_zones),
        key=name_of,
    )
    lines: dict[str, dict[str, None]] = {}
    for pod in {dig(controller_of(pod), "uid") or uid_of(pod): pod for pod in pods if not is_daemon(pod)}.values():
        subject = f"{namespace_of(pod)}/{simulation.workloads.label_of(pod)}"
        lines.setdefault(_advice(simulation, pod, models, lost_zones), {})[subject] = None
    return [about(text, list(subjects)) for text, subjects in lines.items()]


def _is_model(simulation: Simulation, node: Obj) -> bool:
    return name_of(node) not in simulation.dump.added_nodes


def _kind_of(node: Obj) -> object:
    labels = sorted(pair for pair in labels_of(node).items() if pair[1] != name_of(node) and "hostname" not in pair[0])
    taints = [tuple(taint.items()) for taint in lasting_taints(node)]
    return tuple(labels), tuple(taints), tuple(sorted((node["status"].get("allocatable") or {}).items()))


def _advice(simulation: Simulation, pod: Obj, models: Sequence[Obj], lost_zones: set[str]) -> str:
    volumes, places = list(volumes_of(simulation, pod)), sorted(set(volume_places(simulation, pod)))
    reach = (pair for volume in volumes for pair in reach_of(volume))
    if any(("", value) in simulation.dump[NODES] or key.endswith("/hostname") for key, value in reach):
        return f"No new node would help, since the volume is local to {some(places)}"
    if places and lost_zones.issuperset(places):
        return f"No new node would help, since the volume is in the lost zone {some(places)}"
    wanted = " and ".join(_wishes(pod, places)) or "that its affinity and topology spread allow"
    model = next((node for node in models if _would_take(node, pod, volumes)), None)
    return f"A node {wanted} would help" + (f", such as one like {name_of(model)}" if model else "")


def _wishes(pod: Obj, places: Sequence[str]) -> Iterator[str]:
    spec = pod["spec"]
    if places:
        yield f"in {some(places)}"
    terms = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
    labels = [f"{key}={value}" for key, value in spec.get("nodeSelector", {}).items()]
    for each in terms[0].get("matchExpressions", ()) if terms else ():
        labels.append(f"{each['key']} {each['operator']} {','.join(each.get('values', ()))}".rstrip())
    if labels:
        yield f"with the labels {', '.join(labels)}"
    if requests := pod_requests(pod):
        yield f"with room for {', '.join(amount_text(*each) for each in requests.items())}"
    if "resourceClaims" in spec:
        yield "with the devices that it claims"
    if any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in spec.get("topologySpreadConstraints", ())):
        yield "where its topology spread has the fewest pods"


def _would_take(node: Obj, pod: Obj, volumes: Sequence[Obj]) -> bool:
    """If it were new and empty."""
    allocatable = amounts_of(node["status"].get("allocatable"))
    affinities = filter(None, (dig(volume, "spec", "nodeAffinity", "required") for volume in volumes))
    return (
        selects_node(pod["spec"], node)
        and not untolerated_taints(pod["spec"], lasting_taints(node))
        and all(amount <= allocatable.get(name, 0) for name, amount in pod_requests(pod).items())
        and all(matches_node_selector(each, name_of(node), labels_of(node)) for each in affinities)
        and not {"resourceClaims", "topologySpreadConstraints"} & pod["spec"].keys()
    )
