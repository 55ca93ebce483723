"""Plugins. Those that exporters emit are built in; a user's own are C++ libraries that register as they load."""

from __future__ import annotations

import ctypes
import os
from dataclasses import dataclass
from typing import NoReturn

from ..errors import UnsupportedError
from ._logger import ILogger

_BUILT_IN = ("EfficientNMS_TRT", "BatchedNMS_TRT", "BatchedNMSDynamic_TRT")


@dataclass(frozen=True)
class IPluginCreator:
    name: str
    plugin_version: str = "1"
    plugin_namespace: str = ""

    def create_plugin(self, *arguments: object, **keywords: object) -> NoReturn:
        raise UnsupportedError(f"camshaft does not build networks layer by layer: add a {self.name} node to the model")


class IPluginRegistry:
    @property
    def plugin_creator_list(self) -> list[IPluginCreator]:
        return [IPluginCreator(name) for name in _BUILT_IN]

    all_creators = plugin_creator_list

    def get_plugin_creator(self, type: str, version: str, plugin_namespace: str = "") -> IPluginCreator | None:
        wanted = IPluginCreator(type, version, plugin_namespace)
        return wanted if wanted in self.plugin_creator_list else None

    get_creator = get_plugin_creator

    def load_library(self, plugin_path: str | os.PathLike[str]) -> ctypes.CDLL:
        return ctypes.CDLL(os.fspath(plugin_path))

    def register_creator(self, creator: object, plugin_namespace: str = "") -> NoReturn:
        raise UnsupportedError("camshaft has no plugins in Python: write it in C++ as an IPluginV2DynamicExt")


def get_plugin_registry() -> IPluginRegistry:
    return IPluginRegistry()


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> bool:
    return True
