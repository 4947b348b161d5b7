"""What kubette and the helper tell each other. All of it travels as JSON."""

from typing import Literal, NamedTuple, TypedDict

# What a helper isolates. "containers" has pod networks and images; "processes" keeps the machine's network and user.
Isolation = Literal["containers", "processes", "none"]
Pids = Literal["container", "pod", "node"]  # whose processes a container sees
_STAND_INS = range(60000, 65000)  # for ids out of range; distributions give these to hardly anybody


class Ids(NamedTuple):
    """The user and group ids that containers can have."""

    size: int  # ids from 0 up to this exist
    owner: int  # the id of kubette's own user, for the helper: 0, or one that no container can take
    key: str  # names the mapping, on which the owners of unpacked files depend

    @property
    def several(self) -> bool:
        return self.size > 1

    def stand_in(self, number: int) -> int:
        """The id that a container really has for this one. It never changes, so a volume's files keep their owner."""
        if number < self.size or self.size < _STAND_INS.stop:
            return number
        return _STAND_INS[number % len(_STAND_INS)]


class Volume(TypedDict):
    source: str
    sub_path: str
    target: str
    read_only: bool
    takes_mount_points: bool  # even though it is read-only
    label: str  # for messages
    identity: list[int]  # the source's device and inode as kubette sees them; empty if it may not look


class Root(TypedDict):
    """A container's file system."""

    folder: str  # for what the container writes; it does not exist yet
    layers: list[str]  # lowest first, in one parent; none for a read-only view of the machine's files
    volumes: list[Volume]
    kept_writable: list[str]  # the folders that the image declares as volumes
    read_only: bool
    privileged: bool


class Privileges(TypedDict):
    user: str  # a name or a number; empty for root, or for kubette's own user in the process runtime
    group: str
    groups: list[int]
    image_groups: bool
    capabilities: list[str]
    no_new_privileges: bool
    seccomp: bool


class Command(TypedDict):
    arguments: list[str]
    environment: dict[str, str]
    folder: str
    terminal: bool
    cpus: list[int]
