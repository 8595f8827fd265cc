import base64
import random
import sysconfig
from pathlib import Path

import pytest

from proxy.formats.repetition import BLANK_CHARS, DATA_CHARS, PROSE_CHARS, LoopWatch, without_loop

STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def stopped_at(text, piece=256):
    watch = LoopWatch()
    for at in range(0, len(text), piece):
        if watch.add(text[at : at + piece]) and watch.check():
            return at + piece
    return None


@pytest.mark.parametrize(
    ("unit", "threshold"),
    [
        ("\n", BLANK_CHARS),
        (" \t\n", BLANK_CHARS),
        ("and so ", PROSE_CHARS),
        ("Wait, let me check that again. ", PROSE_CHARS),
        ("让我再想一想。", PROSE_CHARS),
        ("".join(f"Step {word} is right. " * 3 for word in ("one", "two", "three", "four")), PROSE_CHARS),
        ("!", DATA_CHARS),
        ("0, ", DATA_CHARS),
        ("| none | none |\n", DATA_CHARS),
        ("AAAA", DATA_CHARS),
    ],
    ids=range(10),
)
def test_a_loop_is_found_just_past_its_threshold(unit, threshold):
    start = "Some#start#"
    assert 0 <= stopped_at(start + unit * (2 * threshold // len(unit))) - len(start) - threshold < 256


def test_a_loop_is_cut_back_to_its_first_copy():
    assert without_loop("Hm. " + "No. " * 50, "No. ") == "Hm. No. "
    assert without_loop("Hm." + " \n" * 50, "\n") == "Hm."


def test_regular_data_is_no_loop():
    assert stopped_at("".join(f"| {row} | 0 | 0 | n/a |\n" for row in range(5000))) is None
    assert stopped_at("".join(f"Row {row} of the table has nothing in it.\n" for row in range(3000))) is None
    assert stopped_at(str([[0] * 64] * 64)) is None
    assert stopped_at(base64.b64encode(bytes(16000)).decode()) is None


def test_real_files_have_no_loop():
    """Code, the tables of codecs and entities, test data, and binary files as base64."""
    paths = sorted(STANDARD_LIBRARY.glob("*.py")) + sorted(STANDARD_LIBRARY.glob("encodings/*.py"))
    paths = [*random.Random(1).sample(paths, 40), STANDARD_LIBRARY / "html" / "entities.py"]
    for pattern in ("test/*.txt", "test/imghdrdata/*", "test/audiodata/*.wav", "lib-dynload/_bisect*"):
        paths += sorted(STANDARD_LIBRARY.glob(pattern))
    for path in paths:
        data = path.read_bytes()[:200_000]
        text = (
            data.decode(errors="replace")
            if path.suffix in (".py", ".txt")
            else base64.b64encode(data).decode()
        )
        assert stopped_at(text) is None, path
