"""Where a command's configs come from: Hydra's --config-name, --config-dir and --config-path."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig

from mtrl.cli.overrides import key_of, spell_for_hydra
from mtrl.core.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package when installed from a wheel, and beside it in a checkout.
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@dataclass(frozen=True)
class Origin:
    """The primary config's `name`, and the `folders` to search, in order.

    `flags` are the arguments that say so, with any override of `hydra.searchpath`.
    """

    name: str = "config"
    folders: tuple[Path, ...] = (CONFIG_FOLDER,)
    flags: tuple[str, ...] = ()

    @classmethod
    def split(cls, arguments: Sequence[str]) -> tuple["Origin", list[str]]:
        """That of a command line, and the arguments other than the three flags."""
        parser = argparse.ArgumentParser("mtrl", add_help=False, allow_abbrev=False)
        parser.add_argument("--config-name", "-cn", dest="name")
        parser.add_argument("--config-dir", "-cd", dest="dir", type=_folder)
        parser.add_argument("--config-path", "-cp", dest="path", type=_folder)
        # Hydra's own -c would be taken for an abbreviation of those.
        args, rest = parser.parse_known_args(["--cfg" if a == "-c" else a for a in arguments])
        args.name = args.name and args.name.removesuffix(".yaml")
        flags = [f"--config-{key}={x}" for key, x in vars(args).items() if x and x != cls.name]
        flags += [each for each in rest if key_of(each) == "hydra.searchpath"]
        # Hydra takes two folders, so the user's two leave no room for the built-in one.
        folders = (args.path, args.dir or CONFIG_FOLDER) if args.path else (CONFIG_FOLDER, args.dir)
        return cls(args.name or cls.name, tuple(filter(None, folders)), tuple(flags)), rest

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """The config that Hydra composes from `overrides`, unresolved."""
        search_path = [each for each in self.flags if not each.startswith("--")]
        # A job composes too, and Hydra allows one search path at a time.
        GlobalHydra.instance().clear()
        Plugins.instance().register(_FurtherFolders)
        _FurtherFolders.folders = self.folders[1:]
        try:
            with hydra.initialize_config_dir(str(self.folders[0]), version_base="1.3"):
                spelled = spell_for_hydra([*search_path, *overrides])
                return hydra.compose(self.name, spelled, return_hydra_config=True)
        finally:
            _FurtherFolders.folders = ()

    def hidden(self, configs: Sequence[str]) -> Iterator[str]:
        """A note on each of the user's files among `configs` that a built-in one hides."""
        for name in configs if self.folders[0] == CONFIG_FOLDER else ():
            built_in = CONFIG_FOLDER / f"{name}.yaml"
            users = self.folders[-1] / f"{name}.yaml"
            if users.exists() and built_in.exists() and users.read_bytes() != built_in.read_bytes():
                yield (
                    f"{users} is not read, as mtrl has a config of that name. Rename it, or give "
                    "its folder as --config-path."
                )


class _FurtherFolders(SearchPathPlugin):
    """What --config-dir is to `hydra.main`, for `hydra.compose`, which has no such argument."""

    folders: ClassVar[tuple[Path, ...]] = ()

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in self.folders:
            search_path.append("command-line", f"file://{folder}")


def _folder(text: str) -> Path:
    if not (folder := Path(text).expanduser().resolve()).is_dir():
        raise InputError(f"The folder of configs {folder} does not exist.")
    return folder
