from pathlib import Path

from kubette.api.objects import with_metadata
from kubette.api.requests import Request
from kubette.fieldmanager.json_patch import merge_patch
from kubette.formats.files import read_documents
from tools.fuzz.answers import ask, differences
from tools.fuzz.session import load_seeds, resource_of, session


async def test_rare_mistakes_get_upstreams_answers_in_its_words(upstream_api):
    [corners] = read_documents(Path(__file__).with_name("corners.yaml"))
    seeds = {f"{seed['kind']} {seed['metadata'].get('name')}": seed for seed in load_seeds()}
    found = []
    async with session(upstream_api.kubeconfig) as running:
        for name, patches in corners.value.items():
            resource = resource_of(seeds[name])
            for patch in patches:
                body = with_metadata(merge_patch(seeds[name], patch), namespace=running.namespace)
                where = resource.group, resource.version, resource.plural, running.namespace
                request = Request("create", *where, body=body, options={"dryRun": "All"})
                answers = [await ask(client, request) for client in (running.upstream, running.kubette)]
                found += [
                    f"{name} {patch}\n  {kind}\n  {detail}" for kind, detail in differences(*answers, messages=True)
                ]
    assert not found, "\n".join(found)
