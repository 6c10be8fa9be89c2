"""Where a command's configs come from: Hydra's --config-name, --config-dir and --config-path."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.utils import setup_globals

from mtrl.core.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package when installed from a wheel, and beside it in a checkout.
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@dataclass(frozen=True)
class Origin:
    """The primary config's `name`, a `folder` beside the built-in one, and one `before` it."""

    name: str = "config"
    folder: str | None = None
    before: str | None = None

    @classmethod
    def split(cls, arguments: Sequence[str]) -> tuple["Origin", list[str]]:
        """That of a command line, and the other arguments."""
        parser = argparse.ArgumentParser("mtrl", add_help=False, allow_abbrev=False)
        parser.add_argument("--config-name", "-cn", default=cls.name)
        parser.add_argument("--config-dir", "-cd", type=_folder)
        parser.add_argument("--config-path", "-cp", type=_folder)
        # Hydra's own -c would be taken for an abbreviation of those.
        own, rest = parser.parse_known_args(["--cfg" if a == "-c" else a for a in arguments])
        return cls(own.config_name.removesuffix(".yaml"), own.config_dir, own.config_path), rest

    @property
    def flags(self) -> list[str]:
        """What `split` took from the command line."""
        values = {"name": self.name, "dir": self.folder, "path": self.before}
        return [f"--config-{key}={x}" for key, x in values.items() if x not in (None, "config")]

    @property
    def folders(self) -> tuple[str, str | None]:
        """Hydra's config path and config dir."""
        if self.before is None:
            return str(CONFIG_FOLDER), self.folder
        return self.before, self.folder or str(CONFIG_FOLDER)

    def loader(self) -> ConfigLoader:
        """Hydra's public way to compose can search one folder only, and only one at a time."""
        first, second = self.folders
        path = create_config_search_path(first)
        if second is not None:
            path.prepend("command-line", f"file://{second}", SearchPathQuery(provider="schema"))
        version.setbase("1.3")
        setup_globals()
        return ConfigLoaderImpl(path)

    def hidden(self, configs: Sequence[str]) -> Iterator[str]:
        """A note on each of the user's files among `configs` that a built-in one hides."""
        for name in configs if self.folder and not self.before else ():
            own, built_in = (Path(str(each), f"{name}.yaml") for each in self.folders[::-1])
            if own.exists() and built_in.exists() and own.read_bytes() != built_in.read_bytes():
                yield (
                    f"{own} is not read, as mtrl has a config of that name. Rename it, or give "
                    "its folder as --config-path."
                )


def _folder(text: str) -> str:
    if not (folder := Path(text).expanduser().resolve()).is_dir():
        raise InputError(f"The folder of configs {folder} does not exist.")
    return str(folder)
