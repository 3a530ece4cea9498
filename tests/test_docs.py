"""The docs, against the code."""

import importlib
import re
import runpy
from dataclasses import fields, is_dataclass

from synclm_fairseq.options import format_flag, get_aliases
from tests.support.commands import ROOT


def test_options_page_is_current():
    generate_page = runpy.run_path(str(ROOT / "docs" / "generate_options.py"))["generate_page"]
    assert (ROOT / "docs" / "options.md").read_text("utf-8") == generate_page(), "run `make docs`"


def test_options_page_names_every_option_and_alias():
    page = (ROOT / "docs" / "options.md").read_text("utf-8")
    paths = list((ROOT / "synclm_fairseq").rglob("options.py"))
    assert len(paths) > 5
    for path in paths:
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for options_class in filter(is_dataclass, vars(module).values()):
            names = [
                *(option.name for option in fields(options_class)),
                *get_aliases(options_class),
            ]
            assert [name for name in names if f"`{format_flag(name)}" not in page] == []


def test_docs_links_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
        for target, fragment in links:
            target_text = (page.parent / target if target else page).read_text("utf-8")
            headings = re.findall(r"^#+ (.*)", target_text.lower(), re.MULTILINE)
            fragments = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert fragment in ("", *fragments), (page, target, fragment)


def test_development_page_lists_every_package():
    page = (ROOT / "docs" / "development.md").read_text("utf-8")
    listed_names = set(re.findall(r"^\| `([\w/]+)/`", page, re.MULTILINE))
    package_root = ROOT / "synclm_fairseq"
    package_names = {
        path.parent.relative_to(package_root).as_posix()
        for path in package_root.glob("*/**/__init__.py")
    }
    assert listed_names == package_names
