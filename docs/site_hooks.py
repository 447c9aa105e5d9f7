"""What MkDocs needs beyond the Markdown: the README, the linked code, and the reference."""

import html
import importlib
import inspect
import posixpath
import re
import sys
from pathlib import Path

from mkdocs.structure.files import File

from tfrl.__main__ import COMMANDS
from tfrl.agents.catalogue import AGENTS, find_agent
from tfrl.commands import cli
from tfrl.config.fields import to_text
from tfrl.config.flags import help_of, shown_settings
from tfrl.config.sections import RunConfig
from tfrl.training.resolution import OFFLINE, ONLINE, sections_of

ROOT = Path(__file__).parent.parent
LINK = re.compile(r"(?<=\]\()(?!\w+:|#)([^)#]+)")
PACKAGES = "tfrl", "tfrl.agents", "tfrl.losses", "tfrl.networks", "tfrl.replay"
# Classes that users are handed but cannot import, by their entries in public_api.txt.
HANDED_OUT = {
    "tfrl.Collector.episodes[]": "tfrl.envs.batch.Episode",
    "tfrl.Trainer.envs": "tfrl.envs.resume.TrainingEnvs",
    "tfrl.estimate()": "tfrl.eval.offline.estimate.Estimate",
}


def on_files(files, config):
    """Adds the README as the first page, and a page for each file of code that is linked."""
    files.append(
        File.generated(config, "index.md", content=(ROOT / "README.md").read_text("utf-8"))
    )
    linked = {
        target(page.src_uri, link)
        for page in files.documentation_pages()
        for link in LINK.findall(page.content_string)
    }
    for path in linked - {"README.md"}:
        if not path.startswith("docs/") and (ROOT / path).is_file():
            code = f"````{Path(path).suffix[1:]}\n{(ROOT / path).read_text('utf-8')}````"
            text = f"---\nsearch: {{exclude: true}}\n---\n# `{path}`\n\n{code}\n"
            files.append(File.generated(config, f"source/{path}.md", content=text))
    return files


def on_page_markdown(markdown, page, **_):
    """Points each link at its page, and fills in the reference."""
    name = page.file.src_uri

    def on_site(link):
        path = target(name, link[0])
        place = path.removeprefix("docs/") if path.startswith("docs/") else f"source/{path}.md"
        place = "index.md" if path == "README.md" else place
        return posixpath.relpath(place, posixpath.dirname(name) or ".")

    generated = {"reference/flags.md": flags_reference, "reference/python.md": python_reference}
    markdown = markdown if name.startswith("source/") else LINK.sub(on_site, markdown)
    return markdown + ("\n" + "\n\n".join(generated[name]()) if name in generated else "")


def target(page, link):
    """The path in the checkout that a page's link leads to."""
    folder = "" if page == "index.md" else f"docs/{posixpath.dirname(page)}"
    return posixpath.normpath(posixpath.join(folder, link))


def python_reference():
    lines = (line.split(": ") for line in (ROOT / "tests/public_api.txt").read_text().splitlines())
    public = {owner: names.split() for owner, names in lines}

    def entry(path, owner):
        names = [name for name in public.get(owner, []) if re.fullmatch(r"\w+", name)]
        options = (f"      {key}: {names or 'false'}" for key in ("members", "inherited_members"))
        return "\n".join([f"::: {path}", "    options:", *options])

    for package in PACKAGES:
        yield f"## `{package}`"
        yield from (entry(f"{package}.{name}", f"{package}.{name}") for name in public[package])
    yield "## Objects that you are handed"
    yield from (entry(path, owner) for owner, path in HANDED_OUT.items())


def flags_reference():
    agents_by_name = {name: find_agent(name) for name in AGENTS}
    yield "## Training"
    yield "Each flag is shown with its default. Unless a section says so, both commands have it."
    sections = {cli.CommandFlags: "", RunConfig: ""}
    users = {}
    for mode in (ONLINE, OFFLINE):
        for name, agent in agents_by_name.items():
            for section in sections_of(mode, agent)[1:-1] if mode in agent.modes else ():
                users.setdefault(section, {}).setdefault(mode, []).append(name)
    for section, by_mode in users.items():
        [(mode, names), *others] = by_mode.items()
        lacking = [
            name
            for name, agent in agents_by_name.items()
            if mode in agent.modes and name not in names
        ]
        word, listed = ("with", names) if len(names) <= len(lacking) else ("but not with", lacking)
        agents = f", {word} " + ", ".join(f"`{name}`" for name in listed) if lacking else ""
        sections[section] = "" if others else f"In `train_{mode}`{agents}."
    for section, note in sections.items():
        mode = "".join(f", {each}" for each in ("online", "offline") if f"train_{each}" in note)
        yield from (f"### {title_of(section)}{mode}", note, flag_list(section))

    yield "## Agents"
    for name, agent in agents_by_name.items():
        yield from (f"### `{name}`", flag_list(agent.Config))
        for where, own in (("", agent.defaults), (" offline", agent.offline_defaults)):
            if flags := ", ".join(f"`--{key}={to_text(value)}`" for key, value in own.items()):
                yield f"It also has its own defaults{where}: {flags}."

    sys.path.insert(0, str(ROOT))
    for name in (name for name in COMMANDS if not name.startswith("train_")):
        command = importlib.import_module(f"binaries.{name}")
        yield from (f"## `{name}`", COMMANDS[name], flag_list(*command.SECTIONS))


def title_of(section):
    return re.split(r" \(|;", inspect.getdoc(section))[0]


def flag_list(*sections):
    options = shown_settings(*sections)
    return "\n\n".join(
        f"`--{name}={to_text(declared.default)}`\n:   "
        + re.sub(r"([*_\[\\])", r"\\\1", html.escape(help_of(declared), quote=False))
        for name, declared in options.items()
    )
