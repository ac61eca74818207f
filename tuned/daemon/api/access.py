"""Who may use the socket. The file's mode keeps others out; their credentials are checked too."""

import array
import grp
import os
import socket
import struct

from tuned.daemon.api.jobs import Caller
from tuned.errors import BadInput, Refused

_CREDENTIALS = struct.Struct("=iII")
_SO_PEERGROUPS = 59


def group_id(name: str) -> int:
    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        raise BadInput(f"there is no group {name!r}: create it with `groupadd --system`") from None


def caller_on(connection: socket.socket, group: int | None) -> Caller:
    """root and the daemon's own user administer it. Members of `group` may tune."""
    option = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, gid = _CREDENTIALS.unpack(option)
    if uid in (0, os.geteuid()):
        return Caller(uid, admin=True, pid=pid)
    groups = array.array("I", connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 1024))
    if group is not None and (group == gid or group in groups):
        return Caller(uid, admin=False, pid=pid)
    raise Refused("this daemon does not admit you: ask to be added to its group", "forbidden")
