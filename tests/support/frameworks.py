"""The interpreter that has LangMem and Graphiti, and scripts by which a ScriptedServer answers their prompts."""

import json
import re

from support.outside import ROOT, missing

_ENVIRONMENT = ROOT / "tests" / "frameworks" / ".venv"
_SENTENCE = re.compile(r"\S.*?[.!](?= |$)", re.M)
_STATEMENT = re.compile(r"(?P<person>\w+): I (?P<verb>live in|work at) (?P<thing>\w+)\.")


def frameworks_python():
    """Return the path of the interpreter, or skip the test if it has not been built."""
    if not (_ENVIRONMENT / "installed").exists():
        missing("LangMem and Graphiti are not installed: run 'make frameworks'")
    return _ENVIRONMENT / "bin" / "python"


def frameworks_packages():
    """Return the folder from which that interpreter imports them."""
    return next(frameworks_python().parents[1].glob("lib/*/site-packages"))


def pipeline_settings(entry, config=None, python=None):
    """Return the table of sourcekeep.toml that names a built-in pipeline `agent`, with the model `remote`."""
    lines = ["[pipelines.agent]", f'entry = "{entry}"', 'models = ["remote"]']
    if config:
        lines += [f'folder = "{config.parent}"', f'config = "{config.name}"']
    if python:
        lines.append(f'python = "{python}"')
    return "\n".join(lines)


def answer_langmem(server):
    """Have the server answer as a memory manager's model, with a new memory for each of the user's sentences."""

    def chat(body):
        prompt = "\n".join(message["content"] for message in body["messages"])
        said = " ".join(re.findall(r"(?s)Human Message =+\n\n(.*?)\n(?:\n==|</session)", prompt))
        tools = [tool["function"]["name"] for tool in body["tools"]]
        schema = next(name for name in tools if name not in ("PatchDoc", "RemoveDoc"))
        calls = []
        for number, sentence in enumerate(_SENTENCE.findall(said)):
            function = {"name": schema, "arguments": json.dumps({"content": sentence})}
            calls.append({"id": f"call-{number}", "type": "function", "function": function})
        choice = {"message": {"role": "assistant", "content": "", "tool_calls": calls}, "finish_reason": "tool_calls"}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}

    server.chat = chat


def answer_graphiti(server):
    """Have the server answer as Graphiti's model, at both routes. It understands "I live in X." and "I work at X."."""

    def responses(body):
        answer = _graphiti_answer(body["text"]["format"]["name"], body["input"][-1]["content"])
        content = [{"type": "output_text", "text": json.dumps(answer), "annotations": []}]
        output = [{"type": "message", "role": "assistant", "content": content}]
        return 200, {"status": "completed", "output": output, "usage": {"input_tokens": 100, "output_tokens": 10}}

    def chat(body):
        answer = _graphiti_answer(body["response_format"]["json_schema"]["name"], body["messages"][-1]["content"])
        choice = {"message": {"role": "assistant", "content": json.dumps(answer)}, "finish_reason": "stop"}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}

    setattr(server, "v1/responses", responses)
    server.chat = chat


def _graphiti_answer(schema, prompt):
    statements = list(_STATEMENT.finditer(_part(prompt, "CURRENT[ _]MESSAGE")))
    if schema == "ExtractedEntities":
        names = [name for statement in statements for name in statement.group("person", "thing")]
        return {"extracted_entities": [{"name": name, "entity_type_id": 0} for name in names]}
    if schema == "ExtractedEdges":
        time = re.search(r"\d{4}-\d\d-\d\d.[\d:]+", _part(prompt, "REFERENCE[ _]TIME"))[0]
        return {"edges": [_edge(statement, f"{time}Z") for statement in statements]}
    if schema == "EdgeDuplicate":
        return {"duplicate_facts": [], "contradicted_facts": _homes_left(prompt)}
    return {"NodeResolutions": {"entity_resolutions": []}, "SummarizedEntities": {"summaries": []}}[schema]


def _edge(statement, time):
    person, verb, thing = statement.groups()
    verb = verb.replace(" ", "s ")
    return {
        "source_entity_name": person,
        "target_entity_name": thing,
        "relation_type": verb.upper().replace(" ", "_"),
        "fact": f"{person} {verb} {thing}.",
        "valid_at": time,
    }


def _homes_left(prompt):
    """Return the numbers of the known facts that say where someone lives, if the new fact does too."""
    if "lives in" not in _part(prompt, "NEW FACT"):
        return []
    known = _part(prompt, "FACT INVALIDATION CANDIDATES")
    return [int(number) for number in re.findall(r"idx.: (\d+), .fact.: .\w+ lives in", known)]


def _part(prompt, tag):
    """Return what a prompt has between the last pair of tags with this name."""
    parts = re.findall(rf"(?s)<{tag}>(.*?)</{tag}>", prompt)
    return "".join(parts[-1:])
