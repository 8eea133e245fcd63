"""Hand jobs to Temporal. It keeps payloads in clear, so it is told a job's id and nothing else."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

from sourcekeep.api.settings.settings import TemporalTable
from sourcekeep.errors import BadSetting, MissingExtra, Unreachable
from sourcekeep.ledger.db.tables import JobRow

if TYPE_CHECKING:
    from temporalio.client import Client

Answer = TypeVar("Answer")
WORKFLOW = "sourcekeep.job"
_TIMEOUT_SECONDS = 3


class Temporal:
    def __init__(self, settings: TemporalTable, ledger_id: str):
        if find_spec("temporalio") is None:
            raise MissingExtra("Temporal", "temporal")
        if settings.api_key_env and not os.environ.get(settings.api_key_env):
            raise BadSetting(f"temporal.api_key_env names {settings.api_key_env}, which is not set.", "set it")
        self._settings, self.queue = settings, settings.task_queue or f"sourcekeep-{ledger_id}"
        self._client: Client | None = None

    async def ask(self, question: Callable[["Client"], Awaitable[Answer]]) -> Answer:
        from temporalio.client import Client
        from temporalio.service import RPCError

        settings = self._settings
        key = os.environ[settings.api_key_env] if settings.api_key_env else None
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                self._client = client = self._client or await Client.connect(
                    settings.address, namespace=settings.namespace, tls=settings.tls, api_key=key
                )
                return await question(client)
        except (RPCError, RuntimeError, TimeoutError) as error:
            why = error.status.name.lower() if isinstance(error, RPCError) else "no answer"
            raise Unreachable(
                f"The namespace '{settings.namespace}' of Temporal at {settings.address} cannot be used ({why}).",
                "start Temporal, or correct [temporal] in sourcekeep.toml",
            ) from None

    async def connected(self) -> "Client":
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

        request = DescribeNamespaceRequest(namespace=self._settings.namespace)
        await self.ask(lambda client: client.workflow_service.describe_namespace(request))
        assert self._client
        return self._client

    async def has_workers(self) -> bool:
        """Whether any has asked for work in the last few minutes."""
        from temporalio.api.taskqueue.v1 import TaskQueue
        from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

        request = DescribeTaskQueueRequest(namespace=self._settings.namespace, task_queue=TaskQueue(name=self.queue))
        return bool((await self.ask(lambda client: client.workflow_service.describe_task_queue(request))).pollers)


class TemporalRunner:
    """For a server, whose routes and scheduler run on threads."""

    def __init__(self, settings: TemporalTable, ledger_id: str):
        self._temporal, self._loop = Temporal(settings, ledger_id), asyncio.new_event_loop()
        import temporalio.client  # noqa: F401  (it takes a second, which no request should wait for)

        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def ensure(self, job: JobRow) -> None:
        """The workflow has the job's id, so there is one at a time. One that Temporal lost is started afresh."""
        from temporalio.exceptions import WorkflowAlreadyStartedError

        async def start(client: "Client") -> None:
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(WORKFLOW, job.id, id=job.id, task_queue=self._temporal.queue)

        asyncio.run_coroutine_threadsafe(self._temporal.ask(start), self._loop).result()

    def check(self) -> None:
        asyncio.run_coroutine_threadsafe(self._temporal.connected(), self._loop).result()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(_TIMEOUT_SECONDS)
        if not self._thread.is_alive():
            self._loop.close()
