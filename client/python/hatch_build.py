"""Puts `hqt` into the wheel: the program that $HQT_PROGRAM names, or one that cargo builds now."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NEEDS = "building hqt takes Rust, libhwloc-dev, libudev-dev and pkg-config. The release's wheel needs none of them"


def build_program(checkout: Path) -> str:
    if shutil.which("cargo") is None:
        raise RuntimeError(f"there is no cargo; {NEEDS}")
    command = ["cargo", "build", "--release", "--locked", "--package=hqt", "--message-format=json-render-diagnostics"]
    built = subprocess.run(command, cwd=checkout, stdout=subprocess.PIPE, check=False)
    if built.returncode != 0:
        raise RuntimeError(f"cargo has failed; {NEEDS}")
    messages = [json.loads(line) for line in built.stdout.splitlines()]
    return str([message["executable"] for message in messages if message.get("executable")][-1])


class ProgramHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        program = os.environ.get("HQT_PROGRAM") or build_program(Path(self.root).parents[1])
        platform = os.environ.get("HQT_PLATFORM") or sysconfig.get_platform().replace("-", "_")
        build_data["shared_scripts"][program] = "hqt"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform}"
