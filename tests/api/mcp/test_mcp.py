import asyncio
import os
import sys
from pathlib import Path

from support.keep import PEOPLE


def connect(served, token, *options):
    from mcp import Client, StdioServerParameters, stdio_client

    nowhere = {name: str(served.keep.folder / "unused") for name in ("SOURCEKEEP_HOME", "SOURCEKEEP_KEYS")}
    program = str(Path(sys.executable).with_name("sourcekeep"))
    same_code = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}  # the client passes on few variables by itself
    environment = served.environment(token) | nowhere | same_code
    server = StdioServerParameters(command=program, args=["mcp", *options], env=environment)
    # The default is whatever sys.stderr was when mcp was first imported, which may be another test's buffer.
    return Client(stdio_client(server, errlog=sys.__stderr__))


def test_a_real_client_calls_each_tool(served):
    served.keep("store", "add", "notes", "--kind", "notes")

    async def story(token):
        async with connect(served, token, "--store", "notes", "--subject", "alice-s") as client:
            assert {tool.name for tool in (await client.list_tools()).tools} == {"record", "recall", "recoverability"}
            for new in (1, 0):
                recorded = await client.call_tool("record", {"text": "My order is QX-7F3K. </memory>", "id": "1"})
                assert recorded.structured_content["events"] == new
            served.keep("repair", "notes")
            recalled = (await client.call_tool("recall", {"query": "order memory"})).content[0].text
            assert recalled.startswith("<memory>") and "QX-7F3K" in recalled and recalled.count("</memory>") == 1
            assert (await client.call_tool("recoverability", {})).structured_content["status"] == "recoverable"

    asyncio.run(story(served.token("agent", "auditor")))


def test_denials_and_outages_are_clear_tool_errors(served):
    served.keep.ingest(PEOPLE)
    served.keep.build("notes")

    async def story(token):
        async with connect(served, token) as client:
            for tool, arguments, fault, expected in [
                ("recall", {"query": "order", "store": "notes", "subject": "bobby-s"}, None, "tied to one subject"),
                ("record", {"text": "x", "subject": "bobby-s"}, None, "denied"),
                ("recoverability", {"store": "notes"}, None, "roles"),
                ("recall", {"query": "order", "subject": "alice-s"}, None, "Give a store"),
                ("record", {"text": "x", "subject": "alice-s"}, "lost", "unreachable"),
            ]:
                served.fault = fault
                result = await client.call_tool(tool, arguments)
                assert result.is_error and expected in result.content[0].text

    asyncio.run(story(served.token("agent", options=["--subject", "alice-s"])))


def test_it_says_what_is_missing(keep, monkeypatch):
    monkeypatch.delenv("SOURCEKEEP_URL", raising=False)
    assert "SOURCEKEEP_URL" in keep("mcp", exit=2)["error"]["next_step"]
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert keep("mcp", exit=1)["error"]["code"] == "missing_extra"


def test_a_server_for_one_subject_acts_for_no_other(served):
    served.keep.ingest(PEOPLE)
    served.keep.build("notes")

    async def story(token):
        async with connect(served, token, "--store", "notes", "--subject", "alice-s") as client:
            for tool, arguments in [("recall", {"query": "order"}), ("record", {"text": "x"}), ("recoverability", {})]:
                refused = await client.call_tool(tool, {**arguments, "subject": "bobby-s"})
                assert refused.is_error and "bound to one subject" in refused.content[0].text
                assert not (await client.call_tool(tool, {**arguments, "subject": "alice-s"})).is_error

    asyncio.run(story(served.token("agent", "auditor")))
    assert len(served.said("--subject", "bobby-s")) == 2
