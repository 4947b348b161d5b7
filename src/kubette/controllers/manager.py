"""Starts controllers by name. One that cannot start, or crashes, leaves the others running."""

from __future__ import annotations

import importlib
from collections.abc import Iterable

from kubette.api.client import Client
from kubette.client.informer import Informers
from kubette.controllers.base import CannotStart, Context, Controller
from kubette.controllers.discovery import Discovery
from kubette.controllers.names import CONTROLLERS
from kubette.controllers.settings import Settings
from kubette.tasks import Scope
from kubette.telemetry.logs import Logger

log = Logger("controllers")


def start_controllers(client: Client, scope: Scope, names: Iterable[str], settings: Settings) -> dict[str, Controller]:
    """Returns those that started. They stop with `scope`."""
    client = client.named("kube-controller-manager")
    informers = Informers(client, scope)
    discovery = Discovery(client, scope, informers)
    started = {}
    for name in names:
        module, _, class_name = CONTROLLERS[name].partition(":")
        own_scope = scope.child(name)
        try:
            controller_class = getattr(importlib.import_module(f"kubette.controllers.{module}"), class_name)
            own_client = client.named(f"kube-controller-manager/{name}")
            controller: Controller = controller_class(Context(own_client, own_scope, informers, settings, discovery))
        except CannotStart as error:
            log.error("Controller was skipped", error, controller=name)
        except Exception as error:
            scope.on_crash(f"starting controller {name}", error)
        else:
            own_scope.spawn(controller.start(), f"starting controller {name}")
            started[name] = controller
    return started
