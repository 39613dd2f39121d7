import re
import shlex
import shutil
from pathlib import Path

import pytest
from jobs import PLUGIN, python

from actionfuse.cli.main import build_parser
from actionfuse.configs import compose
from actionfuse.configs.composition import expand_sweep

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = {name: code for name, text in PAGES.items() if (code := re.findall(r"```python\n(.*?)```", text, re.S))}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_python_examples_run(page, finished, actions, tmp_path):
    shutil.copytree(finished.folder, tmp_path / "RUN")
    shutil.copytree(actions, tmp_path / "my_videos")
    shutil.copy(actions / "rise/0.mp4", tmp_path / "clip.mp4")
    shutil.copy(PLUGIN, tmp_path / "my_net.py")
    (tmp_path / "examples.py").write_text("\n".join(EXAMPLES[page]), encoding="utf-8")
    result = python("examples.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_parse_and_the_links_lead_somewhere(page):
    for line in re.findall(r"^    (?:python (train)\.py|actionfuse)(.*)", PAGES[page], re.M):
        options = build_parser().parse_args(shlex.split(re.sub(r"\[(--\w+)\]", r"\1", " ".join(line)), comments=True))
        if options.command in ("train", "tables"):
            implied = ["data=hmdb51"] if options.command == "tables" else []
            assert all(compose(arguments) for arguments in expand_sweep([*implied, *options.settings]))
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", PAGES[page]):
        assert (ROOT / ("" if page == "README.md" else "docs") / target).exists(), target
