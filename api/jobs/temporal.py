"""Hand jobs to Temporal. It keeps payloads in clear, so it is told a job's id and nothing else.

temporalio is an extra, so it is imported only where it is used.
"""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sourcekeep.api.settings.schema import TemporalTable
from sourcekeep.errors import BadSetting, MissingExtra, Unreachable
from sourcekeep.repair.upkeep.job_rows import StoredJob

if TYPE_CHECKING:
    from temporalio.client import Client, TLSConfig

WORKFLOW = "sourcekeep.job"
_TIMEOUT_SECONDS = 3


class Temporal:
    """A ledger's task queue in Temporal. It connects on first use, and each method may raise Unreachable."""

    def __init__(self, settings: TemporalTable, ledger_id: str):
        if find_spec("temporalio") is None:
            raise MissingExtra("Temporal", "temporal")
        if settings.api_key_env and not os.environ.get(settings.api_key_env):
            raise BadSetting(f"temporal.api_key_env names {settings.api_key_env}, which is not set.", "set it")
        if settings.api_key_env and not settings.uses_tls:
            raise BadSetting(
                "temporal.tls is false, so the API key would be sent in clear. It was not sent.",
                "remove tls = false from [temporal]; or remove api_key_env, if the server needs no key",
            )
        self._tls = _tls(settings)
        self.queue = settings.task_queue or f"sourcekeep-{ledger_id}"
        self._settings = settings
        self._client: Client | None = None

    async def start_workflow(self, job_id: str) -> None:
        """Start a job's workflow. It has the job's id, so there is one at a time, and a lost one is started afresh."""
        from temporalio.exceptions import WorkflowAlreadyStartedError

        async with self._connection() as client:
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(WORKFLOW, job_id, id=job_id, task_queue=self.queue)

    async def checked_client(self) -> "Client":
        """Return the client, once the namespace has answered."""
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

        request = DescribeNamespaceRequest(namespace=self._settings.namespace)
        async with self._connection() as client:
            await client.workflow_service.describe_namespace(request)
        return client

    async def has_workers(self) -> bool:
        """Return whether any worker has asked for work in the last few minutes."""
        from temporalio.api.taskqueue.v1 import TaskQueue
        from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

        request = DescribeTaskQueueRequest(namespace=self._settings.namespace, task_queue=TaskQueue(name=self.queue))
        async with self._connection() as client:
            queue = await client.workflow_service.describe_task_queue(request)
        return bool(queue.pollers)

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator["Client"]:
        """Yield the client. Connecting and the block share one timeout, and their failures become Unreachable."""
        from temporalio.service import RPCError

        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                if self._client is None:
                    self._client = await self._connect()
                yield self._client
        except RPCError as error:
            raise self._unreachable(error.status.name.lower()) from None
        except (RuntimeError, TimeoutError):
            raise self._unreachable("no answer") from None

    async def _connect(self) -> "Client":
        from temporalio.client import Client

        settings = self._settings
        api_key = None
        if settings.api_key_env:
            api_key = os.environ[settings.api_key_env]
        return await Client.connect(settings.address, namespace=settings.namespace, tls=self._tls, api_key=api_key)

    def _unreachable(self, cause: str) -> Unreachable:
        settings = self._settings
        fix = "start Temporal, or correct [temporal] in sourcekeep.toml"
        if settings.uses_tls:
            fix += "; it must speak TLS, under a public authority or that of temporal.ca_file"
        return Unreachable(
            f"The namespace '{settings.namespace}' of Temporal at {settings.address} cannot be used ({cause}).",
            fix,
        )


def _tls(settings: TemporalTable) -> "TLSConfig | bool":
    if settings.ca_file is None:
        return settings.uses_tls
    from temporalio.client import TLSConfig

    if not settings.ca_file.is_file():
        raise BadSetting(f"The file {settings.ca_file} does not exist.", "correct temporal.ca_file in sourcekeep.toml")
    return TLSConfig(server_root_ca_cert=settings.ca_file.read_bytes())


class TemporalRunner:
    """Lets a server's threads use Temporal, whose client needs an event loop."""

    def __init__(self, settings: TemporalTable, ledger_id: str):
        self._temporal = Temporal(settings, ledger_id)
        import temporalio.client  # noqa: F401  (it takes a second, which no request should wait for)

        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def ensure(self, job: StoredJob) -> None:
        """Have a worker run the job, unless one has been asked already."""
        self._wait_for(self._temporal.start_workflow(job.id))

    def check(self) -> None:
        """Raise Unreachable unless Temporal answers."""
        self._wait_for(self._temporal.checked_client())

    def stop(self) -> None:
        """End the event loop. The jobs go on, on their workers."""
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(_TIMEOUT_SECONDS)
        if not self._thread.is_alive():
            self._loop.close()

    def _wait_for(self, request: Coroutine[Any, Any, object]) -> None:
        asyncio.run_coroutine_threadsafe(request, self._loop).result()
