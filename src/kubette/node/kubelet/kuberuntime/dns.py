"""What a pod is told about names: its hostname, /etc/hosts and /etc/resolv.conf."""

from __future__ import annotations

from kubette.api.objects import name_of, namespace_of
from kubette.api.pods import node_name_of
from kubette.api.types import Pod

CLUSTER_DOMAIN = "cluster.local"
MAX_LABEL_LENGTH, MAX_HOSTNAME_LENGTH = 63, 64
MAX_NAMESERVERS, MAX_SEARCHES = 3, 32
_LOCAL_HOSTS = (
    "127.0.0.1\tlocalhost",
    "::1\tlocalhost ip6-localhost ip6-loopback",
    "fe00::0\tip6-localnet",
    "fe00::0\tip6-mcastprefix",
    "fe00::1\tip6-allnodes",
    "fe00::2\tip6-allrouters",
)


def _names(pod: Pod) -> list[str]:
    """The full name, if the pod has a subdomain, and the short one."""
    spec = pod["spec"]
    if spec.get("hostNetwork"):
        return [node_name_of(pod)[:MAX_HOSTNAME_LENGTH]]
    short = (spec.get("hostname") or name_of(pod))[:MAX_LABEL_LENGTH].rstrip("-.")
    if subdomain := spec.get("subdomain"):
        return [f"{short}.{subdomain}.{namespace_of(pod)}.svc.{CLUSTER_DOMAIN}", short]
    return [short]


def hostname_of(pod: Pod) -> str:
    """Raises OSError for one that is too long for the kernel."""
    hostname = _names(pod)[0 if pod["spec"].get("setHostnameAsFQDN") else -1]
    if len(hostname) > MAX_HOSTNAME_LENGTH:
        raise OSError(
            f"failed to construct FQDN from pod hostname and cluster domain, FQDN {hostname} is too long "
            f"({MAX_HOSTNAME_LENGTH} characters is the max, {len(hostname)} characters requested)"
        )
    return hostname


def hosts_file(pod: Pod, ip: str) -> str:
    kind = " (host network)" if pod["spec"].get("hostNetwork") else ""
    lines = [f"# Kubernetes-managed hosts file{kind}.", *_LOCAL_HOSTS, "\t".join([ip, *_names(pod)])]
    if aliases := pod["spec"].get("hostAliases"):
        lines += ["", "# Entries added by HostAliases."]
        lines += ["\t".join([alias["ip"], *alias.get("hostnames", ())]) for alias in aliases]
    return "\n".join(lines) + "\n"


def resolv_conf(pod: Pod, cluster_dns: str, node_dns: str) -> str:
    spec = pod["spec"]
    policy, own = spec.get("dnsPolicy", "ClusterFirst"), spec.get("dnsConfig", {})
    servers = [] if policy == "None" else [node_dns]
    searches: list[str] = []
    options: dict[str, str] = {}
    if policy == "ClusterFirstWithHostNet" or (policy == "ClusterFirst" and not spec.get("hostNetwork")):
        searches = [f"{namespace_of(pod)}.svc.{CLUSTER_DOMAIN}", f"svc.{CLUSTER_DOMAIN}", CLUSTER_DOMAIN]
        servers, options = [cluster_dns], {"ndots": "5"}
    servers = list(dict.fromkeys([*servers, *own.get("nameservers", ())]))[:MAX_NAMESERVERS]
    searches = list(dict.fromkeys([*searches, *own.get("searches", ())]))[:MAX_SEARCHES]
    options |= {option["name"]: option.get("value", "") for option in own.get("options", ())}
    lines = [f"search {' '.join(searches)}"] if searches else []
    lines += [f"nameserver {server}" for server in servers if server]
    if options:
        lines.append("options " + " ".join(f"{name}:{value}" if value else name for name, value in options.items()))
    return "".join(f"{line}\n" for line in lines)
