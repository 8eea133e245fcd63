"""Find out whether regopy can be loaded. If it cannot reserve its address space, it aborts the whole process."""

import mmap
import sys

from sourcekeep.errors import PolicyUnavailable

_GIB = 1 << 30
_RESERVED_GIB = 256  # by its allocator, snmalloc, which touches almost none of it
_NEEDED_GIB = _RESERVED_GIB + 1
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names it from 3.13 on
_USE_OPA = "use an OPA server, which needs none: install the opa extra, and set policy.opa_url in sourcekeep.toml"


def require_room_for_regopy() -> None:
    """Raise PolicyUnavailable, and name the limit, if importing regopy would abort this process."""
    if sys.platform != "linux" or "regopy" in sys.modules:
        return
    try:
        mmap.mmap(-1, _NEEDED_GIB * _GIB, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE).close()
    except OSError:
        raise PolicyUnavailable(
            f"The embedded policy engine must reserve {_RESERVED_GIB} GiB of address space, though it uses little"
            f" memory, and {_limit_in_the_way()} forbids that.",
            f"lift that limit (a cgroup can limit memory in its place); or {_USE_OPA}",
        ) from None


def _limit_in_the_way() -> str:
    import resource  # only on Unix

    names = {resource.RLIMIT_AS: "ulimit -v", resource.RLIMIT_DATA: "ulimit -d"}
    in_force = []
    for kind, name in names.items():
        allowed, _ = resource.getrlimit(kind)
        if allowed != resource.RLIM_INFINITY:
            in_force.append(f"`{name} {allowed // 1024}`")
    return " or ".join(in_force) or "the system (see vm.overcommit_memory)"
