import asyncio
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from kubette.api.streams import STDERR, STDOUT, LogOptions
from kubette.node.kubelet.logs import LogWriter, read_log
from kubette.node.settings import NodeSettings


def writer_in(folder, now=lambda: 0, **settings):
    return LogWriter(Path(folder, "0.log"), NodeSettings(**settings), now)


async def read(writer, **options):
    return b"".join([chunk async for chunk in read_log(writer.path, writer, LogOptions(**options))])


@settings(max_examples=40)
@given(st.lists(st.binary(max_size=20) | st.just(b"\n") | st.just(b"x" * 20_000), max_size=8))
def test_any_output_is_read_back_unchanged(chunks):
    with tempfile.TemporaryDirectory() as folder:
        writer = writer_in(folder, log_file_bytes=50, log_files=50)
        for chunk in chunks:
            writer.write(STDOUT, chunk)
        writer.close()
        assert asyncio.run(read(writer)) == b"".join(chunks)


async def test_rotation_keeps_the_newest_files_and_the_tail_spans_them(tmp_path):
    writer = writer_in(tmp_path, log_file_bytes=80, log_files=3)
    for number in range(20):
        writer.write(STDOUT, b"%d\n" % number)
    writer.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.log", "0.log.8", "0.log.9"]
    assert (await read(writer)).split() == [b"%d" % number for number in range(14, 20)]
    assert await read(writer, tail_lines=3) == b"17\n18\n19\n"
    assert await read(writer, tail_lines=0) == b""


async def test_following_goes_on_across_rotations(tmp_path):
    writer = writer_in(tmp_path, log_file_bytes=1)
    writer.write(STDOUT, b"a\n")
    chunks = read_log(writer.path, writer, LogOptions(follow=True))
    assert await anext(chunks) == b"a\n"
    for text in (b"b\n", b"c\n", b"d"):
        writer.write(STDERR, text)
    writer.close()
    assert [chunk async for chunk in chunks] == [b"b\n", b"c\n", b"d"]


async def test_since_and_timestamps(tmp_path):
    writer = writer_in(tmp_path, iter([1, 2.5]).__next__)
    for text in (b"early\n", b"late\n"):
        writer.write(STDOUT, text)
    writer.close()
    assert await read(writer, since_time=2, timestamps=True) == b"1970-01-01T00:00:02.500000000Z late\n"
