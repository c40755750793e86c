import subprocess
import sys

import pytest
import torch
from phrases import PHRASES, save_published

from jsvc.lens.files.lens_file import read_lens
from jsvc.schemas.errors import InputError

TEMPLATES = torch.arange(3 * 5 * 4).view(3, 5, 4).bfloat16()


def test_layers_go_by_their_numbers_and_each_file_has_its_own_list_of_phrases(tmp_path):
    save_published(tmp_path, TEMPLATES[:, :2].clone(), [0, 1, 2], ["a", "b"])
    lens = read_lens(save_published(tmp_path, TEMPLATES, [7, 2, 5], name="+phrases_v3"))
    assert (lens.phrases, lens.width, list(lens.matrices)) == (tuple(PHRASES), 4, [2, 5, 7])
    assert torch.equal(lens.matrix(7), TEMPLATES[0].float())


def test_a_list_that_was_saved_on_windows_or_has_tabs_and_odd_line_breaks_in_a_phrase_keeps_its_rows(tmp_path):
    path = save_published(tmp_path, TEMPLATES, [0, 1, 2])
    phrases = ["a\tb", "c\u2028d", "e\x0cf", "#", "北京"]
    lines = "".join(f"{row}\t{phrase}\r\n" for row, phrase in enumerate(phrases))
    (tmp_path / "template_words.txt").write_bytes(f"\ufeff{lines}\r\n".encode())
    assert read_lens(path).phrases == tuple(phrases)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"phrases": PHRASES[:4]}, "5 templates, but 4 phrases"),
        ({"layers": [0, 1]}, "'layers' must give"),
        ({"layers": [0, 1, 1]}, "'layers' must give"),
        ({"space": "whitened"}, "space 'whitened'"),
        ({"templates": TEMPLATES[0]}, r"shape \[5, 4\]"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_lens(save_published(tmp_path, **{"templates": TEMPLATES, "layers": [0, 1, 2]} | changes))


def test_a_list_goes_by_its_row_numbers_which_must_all_be_there(tmp_path):
    path, listed = save_published(tmp_path, TEMPLATES, [0, 1, 2]), tmp_path / "template_words.txt"
    lines = listed.read_bytes().splitlines(keepends=True)
    listed.write_bytes(b"".join(reversed(lines)))
    assert read_lens(path).phrases == tuple(PHRASES)
    listed.write_bytes(b"".join([lines[1], *lines[1:]]))
    with pytest.raises(InputError, match="must be a row's number"):
        read_lens(path)


def test_a_missing_list_is_named(tmp_path):
    path = save_published(tmp_path, TEMPLATES, [0, 1, 2])
    (tmp_path / "template_words.txt").unlink()
    with pytest.raises(InputError, match=r"needs its phrases in 'template_words\.txt'"):
        read_lens(path)


_PEAK = """
import re, sys
from jsvc.lens.files.lens_file import read_lens
def kilobytes(name): return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
before = kilobytes("VmHWM")
lens = read_lens(sys.argv[1])
held = [lens.matrix(layer) for layer in (10, 40)]
print(kilobytes("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of a process's memory")
def test_only_the_layers_that_are_used_take_memory(tmp_path):
    templates = torch.ones(64, 2000, 1024, dtype=torch.bfloat16)
    path = save_published(tmp_path, templates, list(range(64)), list(map(str, range(2000))))
    grown = 1024 * int(subprocess.run([sys.executable, "-c", _PEAK, path], capture_output=True, check=True).stdout)
    path.unlink()
    assert 2 * 2 * templates[0].nbytes <= grown < templates.nbytes / 4
