"""The registry of plugin creators. There is one for the process, which C++ libraries share."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, ClassVar

from ..errors import UnsupportedError
from . import _core
from ._logger import ILogger
from ._plugin_adapters import CreatorAdapter, adapter_for
from ._plugin_types import (
    IPluginCreator,
    IPluginCreatorV3One,
    IPluginResource,
    IPluginV2,
    IPluginV2DynamicExt,
    IPluginV3,
    PluginField,
    PluginFieldCollection,
)


class _NativePlugin:
    """One that is written in C++, or is built in."""

    def __init__(self, native: _core.Plugin) -> None:
        self._native = native
        self.plugin_type, self.plugin_version, self.plugin_namespace = native.id()
        self.plugin_name, self.num_outputs = self.plugin_type, native.output_count()

    def clone(self) -> _NativePlugin:
        return type(self)(self._native.clone())

    def serialize(self) -> bytes:
        raise UnsupportedError(f"only a network can use '{self.plugin_type}' from Python: add it, and keep the plan")


class _NativePluginV2(_NativePlugin, IPluginV2DynamicExt):
    pass


class _NativePluginV3(_NativePlugin, IPluginV3):
    pass


def shown_plugin(native: Any, is_v3: bool) -> Any:
    if native is None or (adapter := native.adapter()) is not None:
        return native and adapter.plugin
    return _NativePluginV3(native) if is_v3 else _NativePluginV2(native)


def native_plugin(plugin: Any) -> _core.Plugin:
    if isinstance(plugin, _NativePlugin):
        return plugin._native
    if not isinstance(plugin, IPluginV2 | IPluginV3):
        raise TypeError(f"a plugin is needed, not {plugin!r}")
    return _core.Plugin.over(adapter_for(plugin, "the creator"), isinstance(plugin, IPluginV3))


class _NativeCreator:
    def __init__(self, native: _core.Creator) -> None:
        self._native = native
        self.name, self.plugin_version, self.plugin_namespace = native.id()
        self.field_names: Any = PluginFieldCollection(
            PluginField(name, None, type) for name, _, type, _ in native.field_names()
        )

    def create_plugin(self, name: str, field_collection: Iterable[PluginField], phase: object = None) -> Any:
        fields = list(field_collection)
        return shown_plugin(self._native.create(name, [field._row() for field in fields]), self._native.is_v3())

    def deserialize_plugin(self, name: str, serialized_plugin: Any) -> Any:
        return shown_plugin(self._native.restore(serialized_plugin), self._native.is_v3())


class _NativeCreatorV2(_NativeCreator, IPluginCreator):
    pass


class _NativeCreatorV3(_NativeCreator, IPluginCreatorV3One):
    pass


def _shown_creator(native: _core.Creator | None) -> Any:
    if native is None:
        return None
    adapter: Any = native.adapter()
    if adapter is not None:
        return adapter.creator
    return _NativeCreatorV3(native) if native.is_v3() else _NativeCreatorV2(native)


class IPluginRegistry:
    __slots__ = ("error_recorder", "parent_search_enabled")
    _resources: ClassVar[dict[str, tuple[IPluginResource, int]]] = {}  # Python's own, with their numbers of users.
    _libraries: ClassVar[dict[int, list[_core.Creator]]] = {}

    def __init__(self) -> None:
        self.error_recorder, self.parent_search_enabled = None, True

    @property
    def all_creators(self) -> list[Any]:
        return [_shown_creator(creator) for creator in _core.all_creators()]

    all_creators_recursive = all_creators

    @property
    def plugin_creator_list(self) -> list[Any]:
        return [creator for creator in self.all_creators if isinstance(creator, IPluginCreator)]

    def get_creator(self, type: str, version: str, plugin_namespace: str = "") -> Any:
        return _shown_creator(_core.find_creator((type, version, plugin_namespace)))

    def get_plugin_creator(self, type: str, version: str, plugin_namespace: str = "") -> Any:
        return self.get_creator(type, version, plugin_namespace)

    def register_creator(self, creator: Any, plugin_namespace: str = "") -> bool:
        """False if one of that name, version and namespace is there already."""
        if isinstance(creator, _NativeCreator):
            return False
        is_v3 = isinstance(creator, IPluginCreatorV3One)
        return bool(_core.register_creator(CreatorAdapter(creator), creator, is_v3, plugin_namespace))

    def deregister_creator(self, creator: Any) -> bool:
        return bool(
            creator._native.deregister() if isinstance(creator, _NativeCreator) else _core.deregister_creator(creator)
        )

    def load_library(self, plugin_path: str | os.PathLike[str]) -> int:
        known = {creator.id() for creator in _core.all_creators()}
        handle = int(_core.load_plugin_library(os.fspath(plugin_path)))
        self._libraries.setdefault(handle, []).extend(each for each in _core.all_creators() if each.id() not in known)
        return handle

    def deregister_library(self, handle: int) -> None:
        """The creators that came with it are deregistered. Its code stays loaded."""
        for creator in self._libraries.pop(handle, ()):
            creator.deregister()

    def acquire_plugin_resource(self, key: str, resource: Any) -> IPluginResource:
        held, users = self._resources.get(key) or (resource.clone(), 0)
        self._resources[key] = held, users + 1
        return held

    def release_plugin_resource(self, key: str) -> int:
        if key not in self._resources:
            return -1
        held, users = self._resources.pop(key)
        if users > 1:
            self._resources[key] = held, users - 1
        else:
            held.release()
        return 0


def get_plugin_registry() -> IPluginRegistry:
    return IPluginRegistry()


def get_builder_plugin_registry(capability: _core.EngineCapability) -> IPluginRegistry:
    return IPluginRegistry()


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> bool:
    """The stock plugins are always there."""
    return True
