"""Answers one DNS query: from the cluster's records, the machine's hosts file, or the machine's resolver."""

from __future__ import annotations

import contextlib
import ipaddress
from pathlib import Path

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.rrset

from kubette.node.network.records import HOST_NAME, SOA, ZONE, Record, Records

TTL_SECONDS = 5
FORWARD_SECONDS = 2.0  # for each of the machine's name servers
MAX_ALIASES = 8
HOSTS_FILE = Path("/etc/hosts")
_PLAIN_UDP_BYTES, _TCP_BYTES = 512, 65535


class Resolver:
    def __init__(self, records: Records, *, forwards: bool) -> None:
        self._records, self._forwards = records, forwards

    async def answer(self, wire: bytes, *, over_tcp: bool, in_cluster: bool) -> bytes | None:
        """None for what is not a query. Unless it is `in_cluster`, the client gets what a node would."""
        try:
            query = dns.message.from_wire(wire)
            response = dns.message.make_response(query, recursion_available=True)
        except dns.exception.DNSException:
            return None
        if query.opcode() != dns.opcode.QUERY:
            response.set_rcode(dns.rcode.NOTIMP)
        elif len(query.question) != 1:
            response.set_rcode(dns.rcode.FORMERR)
        elif query.question[0].rdclass != dns.rdataclass.IN:
            response.set_rcode(dns.rcode.REFUSED)
        else:
            try:
                await self._resolve(response, query.question[0].name, query.question[0].rdtype, in_cluster)
            except dns.exception.DNSException:  # the API accepts names and addresses that DNS cannot carry
                response.set_rcode(dns.rcode.SERVFAIL)
        limit = _TCP_BYTES if over_tcp else max(query.payload, _PLAIN_UDP_BYTES)
        try:
            return response.to_wire(max_size=limit)
        except dns.exception.TooBig:
            # dnspython cuts between sets of records. A client that never tries TCP should still get those that fit.
            response.answer = [
                dns.rrset.from_rdata(each.name, each.ttl, record) for each in response.answer for record in each
            ]
            return response.to_wire(max_size=limit, prefer_truncation=True)

    async def _resolve(
        self, response: dns.message.Message, name: dns.name.Name, kind: dns.rdatatype.RdataType, in_cluster: bool
    ) -> None:
        for _ in range(MAX_ALIASES):
            if not (self._records.owns(_text(name)) if in_cluster else _text(name) == HOST_NAME):
                await self._ask_machine(response, name, kind)
                return
            response.flags |= dns.flags.AA
            records = self._records.find(_text(name))
            if not records or records[0].type != "CNAME" or kind == dns.rdatatype.CNAME:
                self._answer_with(response, name, kind, records)
                return
            response.answer += _rrsets(name, dns.rdatatype.CNAME, records)
            name = dns.name.from_text(records[0].data)
        response.set_rcode(dns.rcode.SERVFAIL)

    def _answer_with(
        self,
        response: dns.message.Message,
        name: dns.name.Name,
        kind: dns.rdatatype.RdataType,
        records: list[Record] | None,
    ) -> None:
        """A name that has no record of the type still exists. A client that heard otherwise would give up on it."""
        if records is None:
            response.set_rcode(dns.rcode.NXDOMAIN)
        if found := _rrsets(name, kind, records or []):
            response.answer += found
        elif _text(name).endswith(ZONE):
            response.authority += _rrsets(dns.name.from_text(ZONE), dns.rdatatype.SOA, [SOA])
        if found and kind == dns.rdatatype.SRV:
            for target in dict.fromkeys(record.target for record in found[0]):
                response.additional += _rrsets(target, dns.rdatatype.A, self._records.find(_text(target)) or [])

    async def _ask_machine(
        self, response: dns.message.Message, name: dns.name.Name, kind: dns.rdatatype.RdataType
    ) -> None:
        is_address = kind in (dns.rdatatype.A, dns.rdatatype.AAAA)
        if not self._forwards:
            rcode = dns.rcode.NXDOMAIN
        elif is_address and (records := _from_hosts_file(_text(name))):
            rcode = dns.rcode.NOERROR
            response.answer += _rrsets(name, kind, records)
        elif answer := await _forward(dns.message.make_query(name, kind, use_edns=0)):
            rcode = answer.rcode()
            response.answer += answer.answer
            response.authority += answer.authority
        else:
            rcode = dns.rcode.SERVFAIL
        response.set_rcode(rcode)


def _text(name: dns.name.Name) -> str:
    return name.to_text(omit_final_dot=True).lower()


def _rrsets(name: dns.name.Name, kind: dns.rdatatype.RdataType, records: list[Record]) -> list[dns.rrset.RRset]:
    """One, or none if no record has the type."""
    texts = [record.data for record in records if record.type == dns.rdatatype.to_text(kind)]
    return [dns.rrset.from_text_list(name, TTL_SECONDS, dns.rdataclass.IN, kind, texts)] if texts else []


def _from_hosts_file(name: str) -> list[Record]:
    """IPv4 only, as the pod network is."""
    records = []
    with contextlib.suppress(OSError):
        for line in HOSTS_FILE.read_text(errors="replace").lower().splitlines():
            words = line.partition("#")[0].split()
            if name in words[1:]:
                with contextlib.suppress(ValueError):
                    records.append(Record("A", str(ipaddress.IPv4Address(words[0]))))
    return records


async def _forward(query: dns.message.Message) -> dns.message.Message | None:
    """The first answer of a name server in the machine's resolv.conf, which is read anew as it may change."""
    import dns.asyncquery
    import dns.resolver

    try:
        servers = dns.resolver.Resolver().nameservers
    except dns.resolver.NoResolverConfiguration:
        return None
    for server in servers:
        with contextlib.suppress(dns.exception.DNSException, OSError, EOFError):
            answer, _ = await dns.asyncquery.udp_with_fallback(query, str(server), FORWARD_SECONDS)
            if answer.rcode() in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN):
                return answer
    return None
