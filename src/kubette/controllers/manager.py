"""Starts controllers by name. One that cannot start, or crashes, leaves the others running."""

from __future__ import annotations

import importlib
from collections.abc import Iterable

from kubette.api.client import Client
from kubette.client.informer import Informers
from kubette.controllers.base import CannotStart, Context, Controller
from kubette.controllers.names import CONTROLLERS
from kubette.controllers.served import Served
from kubette.controllers.settings import Settings
from kubette.runtime import Runtime
from kubette.telemetry.logs import Logger

log = Logger("controllers")


def start_controllers(
    client: Client, runtime: Runtime, names: Iterable[str], settings: Settings
) -> dict[str, Controller]:
    """Returns those that started. They stop with `runtime`."""
    client = client.named("kube-controller-manager")
    informers = Informers(client, runtime)
    served = Served(client, runtime, informers)
    started = {}
    for name in names:
        module, _, class_name = CONTROLLERS[name].partition(":")
        scope = runtime.child(name)
        try:
            controller_class = getattr(importlib.import_module(f"kubette.controllers.{module}"), class_name)
            own_client = client.named(f"kube-controller-manager/{name}")
            controller: Controller = controller_class(Context(own_client, scope, informers, settings, served))
        except CannotStart as error:
            log.error("Controller was skipped", error, controller=name)
        except Exception as error:
            runtime.on_crash(f"starting controller {name}", error)
        else:
            scope.spawn(controller.start(), f"starting controller {name}")
            started[name] = controller
    return started
