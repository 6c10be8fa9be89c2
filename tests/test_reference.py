"""docs/api.md is made from the docstrings. Renew it with `python tests/test_reference.py`."""

import importlib
import inspect
import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/api.md"
PACKAGES = (
    "belief data envs evaluation files fitters methods models report representations samplers"
)
HEAD = """# API reference

This page has the docstrings of all public names. Renew it with `python tests/test_reference.py`.
"""


def heading(name, item):
    """The name with its arguments and their plain defaults."""
    if inspect.isclass(item) and issubclass(item, Exception):
        return name
    parts = []
    for each in inspect.signature(item).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        default = repr(each.default) if len(repr(each.default)) < 20 else "…"
        if each.name not in ("self", "cls"):
            stars = "**" * (each.kind is each.VAR_KEYWORD)
            parts.append(stars + each.name + f"={default}" * (each.default is not each.empty))
    return f"{name}({', '.join(parts)})"


def prose(item):
    """A docstring as Markdown, without its example."""
    text = inspect.cleandoc(item.__doc__ or "").partition("\nExample:")[0].strip()
    text = re.sub(r"^(Args|Attributes|Returns|Yields):$", r"\1:\n", text, flags=re.M)
    text = re.sub(r"^    ([*\w]+): ", r"- `\1`: ", text, flags=re.M)
    return re.sub(r"^ {4,}", "  ", text, flags=re.M)


def sections():
    seen = set()
    for package in ["mtrl", *(f"mtrl.{name}" for name in PACKAGES.split())]:
        module = importlib.import_module(package)
        yield f"## {package}\n\n{prose(module)}"
        for name in sorted(module.__all__):
            if (item := getattr(module, name)) in seen:
                continue
            seen.add(item)
            yield f"### {name}\n\n`{heading(f'{package}.{name}', item)}`\n\n{prose(item)}"
            for attribute, member in vars(item).items() if inspect.isclass(item) else ():
                member = getattr(member, "__func__", member)
                if inspect.isfunction(member) and member.__doc__ and not attribute.startswith("_"):
                    yield f"**`{heading(f'{name}.{attribute}', member)}`**\n{prose(member)}"


def page():
    return "\n".join([HEAD, *(f"{each}\n" for each in sections())])


def test_the_reference_says_what_the_docstrings_say():
    assert PAGE.read_text(encoding="utf-8") == page()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
