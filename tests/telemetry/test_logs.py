import json
import logging
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.telemetry import logs
from kubette.telemetry.logs import AppendingFile, Lazy, Logger, Ref
from kubette.telemetry.masking import mask_query, mask_text

log = Logger("test")
POD = {"metadata": {"namespace": "default", "name": "a"}, "spec": {"hidden": True}}


def test_a_text_record_has_klogs_layout(output):
    log.info(2, "Bound a pod", pod=Ref(POD), tries=3)
    log.error("It broke", OSError("no room"))
    first, second = output.getvalue().splitlines()
    assert re.fullmatch(r'I\d{4} [\d:.]{15} +\d+ test\] "Bound a pod" pod="default/a" tries=3', first)
    assert re.fullmatch(r'E\d{4} .* "It broke" err="no room"', second)


def test_a_program_gets_errors_through_its_own_handlers_and_more_on_request(caplog, capsys):
    caplog.set_level(logging.DEBUG)
    log.info(0, "Quiet")
    log.error("It broke", OSError("https://me:password@host"))
    with caplog.at_level(logging.INFO - 2, "kubette"):
        log.info(2, "Bound a pod", pod=Ref(POD))
        log.info(3, "Hidden")
    assert caplog.record_tuples == [
        ("kubette.test", logging.ERROR, '"It broke" err="https://<masked>@host"'),
        ("kubette.test", logging.INFO - 2, '"Bound a pod" pod="default/a"'),
    ]
    assert not capsys.readouterr().err


def test_a_program_without_handlers_gets_errors_on_standard_error(monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    log.error("It broke")
    assert re.fullmatch(r'E\d{4} .* test\] "It broke"\n', capsys.readouterr().err)


def test_a_value_above_the_verbosity_is_never_computed(output):
    """A record that is not written costs nothing (kubernetes/kubernetes#105967)."""
    computed = []
    log.info(3, "Hidden", value=Lazy(lambda: computed.append(3)))
    log.info(2, "Shown", value=Lazy(lambda: computed.append(2)), broken=Lazy(lambda: 1 / 0))
    assert computed == [2]
    assert output.getvalue().endswith('"Shown" value=null broken="<failed: ZeroDivisionError>"\n')


@pytest.mark.parametrize("as_json", [False, True])
@given(text=st.text(st.characters(exclude_characters=":")))
def test_no_text_can_break_or_forge_a_record(output, as_json, text):
    """A value stays within its own line and under its own key (kubernetes/kubernetes#105967)."""
    output.seek(0)
    output.truncate()
    output.at(0, json=as_json)
    log.info(0, "Seen", note=text, msg="forged")
    (line,) = output.getvalue().splitlines()
    assert line.isprintable()
    if as_json:
        assert (json.loads(line)["msg"], json.loads(line)["note"]) == ("Seen", json.loads(json.dumps(text)))


def test_a_traceback_stays_within_its_json_record(output):
    output.at(0, json=True)
    try:
        raise KeyError("bug")
    except KeyError as error:
        log.crash("here", error)
    assert json.loads(output.getvalue())["exception"].startswith("Traceback")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"token kubette_{'x' * 43}.", "token <masked>."),
        ("got eyJhbGc.eyJzdWI.c2ln here", "got <masked> here"),
        ("Authorization: Bearer 0123456789abcdef0123", "Authorization: Bearer <masked>"),
        ("https://me:password@host/a@b", "https://<masked>@host/a@b"),
        ("invalid bearer token at https://host/a@b, eyJust a word", None),
    ],
)
def test_credentials_are_masked_by_their_shape(text, masked):
    assert mask_text(text) == (masked or text)


def test_a_query_keeps_only_what_cannot_be_a_credential():
    url = "/exec?command=mysql&command=-ppassword&container=db&api_key=k&bare"
    assert mask_query(url) == "/exec?command=mysql&command=<masked>&container=db&api_key=<masked>&<masked>"


@pytest.fixture
def log_to():
    opened = []

    def start(path):
        opened.append(AppendingFile(path))
        logs.configure(0, stream=opened[-1])

    yield start
    logs.configure()
    for file in opened:
        file.close()


def test_a_restart_appends_to_the_log_of_a_crash(tmp_path, log_to):
    """The records that explain a crash outlive the next start (kubernetes/kubernetes#74837)."""
    log_to(path := tmp_path / "log")
    log.info(0, "Before")  # and never closed or flushed
    log_to(path)
    log.info(0, "After")
    assert [line.split()[-1] for line in path.read_text().splitlines()] == ['"Before"', '"After"']
    assert path.stat().st_mode & 0o077 == 0


def test_a_log_that_is_truncated_in_place_starts_again_without_a_hole(tmp_path, log_to):
    """After logrotate's copytruncate, writing goes on at the new end (kubernetes/kubernetes#74837)."""
    log_to(path := tmp_path / "log")
    log.info(0, "Filler", text="x" * (1 << 20))
    assert path.stat().st_size > 1 << 20
    os.truncate(path, 0)
    log.info(0, "Next")
    (line,) = path.read_bytes().splitlines(keepends=True)
    assert line.endswith(b'"Next"\n') and b"\0" not in line and path.stat().st_size == len(line) < 100


def test_a_record_that_a_full_disk_cut_short_spoils_no_other(tmp_path, log_to, monkeypatch):
    log_to(path := tmp_path / "log")
    stream = logs._output.stream
    real = stream._file

    class Filling:
        room = 10

        def write(self, data):
            if not self.room:
                raise OSError("No space left on device")
            written, self.room = real.write(data[: self.room]), 0
            return written

    with monkeypatch.context() as full:
        full.setattr(stream, "_file", Filling())
        log.info(0, "Torn")
        log.info(0, "Lost")
    log.info(0, "Whole")
    torn, whole = path.read_text().splitlines()
    assert len(torn) == 10 and whole.startswith("I") and whole.endswith('"Whole"')
