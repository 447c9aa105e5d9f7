"""The manual's reference lacks nothing."""

import html
import re

import pytest

from tests.helpers import ROOT, run_python
from tests.test_public_api import listed


@pytest.mark.long
def test_the_reference_has_every_public_name_and_flag(tmp_path):
    run_python("-m", "mkdocs", "build", f"--site-dir={tmp_path}", cwd=ROOT)
    flags, python = ((tmp_path / f"reference/{n}.html").read_text() for n in ("flags", "python"))

    def parts(page, pattern):
        _, *pieces = re.split(pattern, page)
        texts = (html.unescape(re.sub("<.*?>", "", text, flags=re.S)) for text in pieces[1::2])
        return dict(zip(pieces[::2], texts, strict=True))

    commands = parts(flags, r'<h2 id="(\w+)"')
    agents = parts(flags.partition('<h2 id="agents"')[2], r'<h[23] id="(\w+)"')
    entries = parts(python, r'<h\d id="([\w.]+)"')
    handed_out = {
        "tfrl.Collector.episodes[]": "tfrl.envs.batch.Episode",
        "tfrl.Trainer.envs": "tfrl.envs.resume.TrainingEnvs",
        "tfrl.estimate()": "tfrl.eval.offline.estimate.Estimate",
    }

    def is_there(owner, name):
        if owner.startswith("train_"):
            return f"{name}=" in commands["training"] + agents[owner.partition("=")[2]]
        if not owner.startswith("tfrl"):
            return f"{name}=" in commands[owner]
        owner, word = handed_out.get(owner, owner), re.sub(r"^\d+:|=.*", "", name)
        return f"{owner}.{word}" in entries or re.search(rf"\b{word}\b", entries.get(owner, ""))

    assert [entry for entry in sorted(listed()) if not is_there(*entry)] == []
