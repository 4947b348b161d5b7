"""Every controller, by the name that `--disable` takes, with its module and class."""

from kubette.controllers import workloads

CONTROLLERS: dict[str, str] = {
    **workloads.CONTROLLERS,
}
