import re

import pytest
from support.site import ROOT

from tuned import BadInput, config
from tuned.daemon.watchdog.assess import ADVICE
from tuned.machine.paths import ConfigPath


def load(tmp_path, text):
    (tmp_path / "c.toml").write_bytes(text.encode())
    return config.load(ConfigPath(tmp_path / "c.toml", True))


def test_the_shipped_file_is_the_schema(tmp_path):
    shipped = (ROOT / "conf/gemm-tuned.toml").read_text()
    assert shipped == config.render()
    assert load(tmp_path, shipped) == config.Config()


def test_the_docs_list_every_setting_and_finding():
    page = (ROOT / "docs/reference/settings.md").read_text()
    listed = re.findall(r"^\| `(\w+)\.(\w+)` \| `(.*?)` \|", page, re.M)
    rendered = config.render()
    assert [(section, key) for section, key, _ in listed] == [s[:2] for s in config.settings()]
    assert all(f"\n{key} = {default}\n" in rendered for _, key, default in listed)
    daemon = (ROOT / "docs/reference/daemon.md").read_text()
    assert [kind for kind in ADVICE if f"`{kind}`" not in daemon] == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[tuning]\nbudget = 1", "unknown key tuning.budget; did you mean tuning.budget_s"),
        ("budget_s = 1", "did you mean tuning.budget_s"),
        ("[tunning]", "tunning"),
        ("[tuning]\ncandidate_timeout_s = -1", "tuning.candidate_timeout_s"),
        ("[tuning]\ncandidate_timeout_s = nan", "tuning.candidate_timeout_s"),
        ("[cpu]\nblas_libraries = 'x.so'", "cpu.blas_libraries"),
        ("[cpu]\nblas_libraries = ['x.so']", "x.so, which is not a file"),
        ("[tuning", "c.toml"),
    ],
)
def test_a_bad_key_or_value_is_named(tmp_path, text, words):
    with pytest.raises(BadInput, match=re.escape(words)):
        load(tmp_path, text)


def test_a_file_saved_on_windows_with_a_library_beside_it(tmp_path):
    (tmp_path / "x.so").touch()
    loaded = load(tmp_path, "\ufeff[cpu]\r\nblas_libraries = ['x.so']\r\n")
    assert loaded.cpu.blas_libraries == (str(tmp_path / "x.so"),)
