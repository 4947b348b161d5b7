from pathlib import Path

from kubette.api.objects import with_metadata
from kubette.fieldmanager.json_patch import merge_patch
from kubette.formats.files import read_documents
from tools.fuzz.session import load_seeds


async def test_rare_mistakes_get_upstreams_answers_in_its_words(both):
    [corners] = read_documents(Path(__file__).with_name("corners.yaml"))
    seeds = {f"{seed['kind']} {seed['metadata'].get('name')}": seed for seed in load_seeds()}
    requests = {
        f"{name} {patch}": both.dry_create(with_metadata(merge_patch(seeds[name], patch), namespace=both.namespace))
        for name, patches in corners.value.items()
        for patch in patches
    }
    found = await both.differences(requests, messages=True)
    assert not found, "\n".join(found)
