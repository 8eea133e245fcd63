"""The formats that store Gemini content: plain lists, AI Studio, Gemini CLI, Qwen Code and ADK."""

import json

import pytest

from support.importing import outcome, records, turns


def content(role, *parts):
    return {"role": role, "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def call(id="c1", name="read_file", **args):
    return {"functionCall": {"id": id, "name": name, "args": args}}


def result(output, id="c1", name="read_file"):
    return {"functionResponse": {"id": id, "name": name, "response": {"output": output}}}


def lines(*entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def at(minute):
    return f"2026-03-01T09:{minute:02}:00.000Z"


def thread(file):
    """Return the text of each event, and whether it is on a branch."""
    return [(record.text, record.branch is not None) for record in records(file)]


def assert_originals_are_apart(file, *texts):
    read = records(file)
    assert len({record.id for record in read}) == len(read)
    for text in texts:
        assert [text in record.text for record in read if text.encode() in record.original] == [True], text


PICTURE = {"inlineData": {"mimeType": "image/png", "data": "aGk="}}
FILES = ["\n--- Content from referenced files ---", "\nContent from @rota.txt:\n", "flat 2", "\n--- End of content ---"]
SUMMARY = "<state_snapshot>\nThey bake.\n</state_snapshot>"


class TestLists:
    def test_pythons_dumps_are_read_with_their_nulls_and_snake_case(self):
        nulls = dict.fromkeys(["text", "thought", "function_call", "function_response", "inline_data"])
        chat = [
            content("user", nulls | {"text": "What is this?"}, nulls | {"inline_data": {"mime_type": "image/png"}}),
            content("model", nulls | {"text": "Hm.", "thought": True}, nulls | {"function_call": {"name": "look"}}),
            content("user", nulls | {"function_response": {"name": "look", "response": {"is": "fern"}}}),
        ]
        assert turns(chat) == [("user", "What is this?\n[image]"), ("assistant", "look({})"), ("tool", '{"is":"fern"}')]

    def test_a_logged_request_gives_its_instruction_and_its_reply(self):
        request = {"systemInstruction": content("system", "Be brief."), "contents": [{"parts": [{"text": "Hello"}]}]}
        logged = {"request": request, "response": {"candidates": [{"content": content("model", "Hi")}]}}
        bare = {"contents": [content("user", "Bye")]}
        read = records(lines(logged, bare))
        assert [(record.role, record.text) for record in read] == [
            ("system", "Be brief."),
            ("user", "Hello"),
            ("assistant", "Hi"),
            ("user", "Bye"),
        ]
        assert [record.history == read[0].history for record in read] == [True, True, True, False]

    def test_it_keeps_the_names_and_ids_that_the_general_importer_gives(self):
        chat = [content("user", "Hello", "there"), content("model", "One moment", call()), content("user", result("x"))]
        chat += [content("model", ""), content("model", "Done")]

        def identities(**options):
            return [(record.history, record.id, record.content) for record in records({"contents": chat}, **options)]

        assert records(chat)[0].format == "gemini"
        assert identities() == identities(format="openai")

    def test_long_thinking_is_no_reason_to_doubt_the_reading(self):
        thought = {
            "text": "The person asks about herbs, so I should weigh which ones cope with shade. " * 9,
            "thought": True,
        }
        checkpoint = {"history": [content("user", "Which herbs like shade?"), content("model", thought, "Mint does.")]}
        assert turns(checkpoint) == [("user", "Which herbs like shade?"), ("assistant", "Mint does.")]

    @pytest.mark.parametrize("parts", [FILES, ["".join(FILES)]])
    def test_files_that_a_prompt_names_are_not_the_persons_words(self, parts):
        chat = [content("user", "Read @rota.txt", *parts)]
        (attachment, prompt) = turns(chat)
        assert prompt == ("user", "Read @rota.txt")
        assert attachment[0] == "tool"
        assert_originals_are_apart(chat, "flat 2", "Read @rota")

    def test_files_that_follow_a_result_are_the_tools(self):
        chat = [content("user", result("Tool execution succeeded."), "--- rota.txt ---\nflat 2", PICTURE)]
        ((role, text),) = turns(chat)
        assert role == "tool"
        assert text.endswith("flat 2\n[image]")

    @pytest.mark.parametrize(
        "text",
        [
            "This is the Gemini CLI. We are setting up the context for our chat.\nToday is Monday.",
            "Here is the user's editor context as a JSON object. This is for your information only.",
            "I ran the following shell command:\n```sh\nls\n```\n\nThis produced the following result:",
            SUMMARY,
        ],
    )
    def test_what_the_program_sends_in_the_persons_name_is_not_theirs(self, text):
        assert turns([content("user", text)]) == [("system", text)]


class TestAiStudio:
    @staticmethod
    def prompt(*chunks, **fields):
        return {"runSettings": {}, "chunkedPrompt": {"chunks": chunks, "pendingInputs": [{"text": "draft"}]}} | fields

    def test_files_code_and_errors_are_kept(self):
        code = {"executableCode": {"language": "PYTHON", "code": "print(6*7)"}}
        output = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "fortytwo"}}
        file = self.prompt(
            {"role": "user", "driveImage": {"id": "1a"}, "tokenCount": 258},
            {"role": "model", "parts": [{"text": "Let me "}, {"text": "count."}, code, output]} | code,
            {"role": "model", "errorMessage": "Quota exceeded."},
        )
        assert turns(file) == [
            ("user", "[image]"),
            ("assistant", "Let me count.\nprint(6*7)"),
            ("tool", "fortytwo"),
            ("system", "Quota exceeded."),
        ]
        assert_originals_are_apart(file, "fortytwo", "print(6*7)")

    def test_a_chunk_without_a_time_takes_the_chats(self):
        dated, undated = records(
            self.prompt({"role": "user", "text": "Hello", "createTime": at(1)}, {"role": "model", "text": "Hi"})
        )
        assert undated.best_time == dated.time == 1772355660

    @pytest.mark.sqlite_only
    def test_a_chat_that_grew_under_a_new_instruction_adds_only_what_is_new(self, keep, tmp_path):
        chunks = [{"role": "user", "text": "Hello"}, {"role": "model", "text": "Hi"}, {"role": "user", "text": "Bye"}]
        path = tmp_path / "Greetings"
        path.write_text(json.dumps(self.prompt(*chunks[:2], systemInstruction={"text": "Be brief."})))
        assert keep("ingest", path, "--subject", "ann")["events"] == 3
        path.write_text(json.dumps(self.prompt(*chunks, systemInstruction={"parts": [{"text": "Be kind."}]})))
        assert keep("ingest", path, "--subject", "ann")["events"] == 2
        assert len({event["history"] for event in keep("events")["events"]}) == 1


HEADER = {"sessionId": "s1", "projectHash": "ab12", "startTime": at(0)}


def said(id, minute, kind, content, **fields):
    return {"id": id, "timestamp": at(minute), "type": kind, "content": content} | fields


def listed(*parts, id="c1"):
    return {"id": id, "name": "read_file", "args": {"path": id}, "result": parts, "resultDisplay": str(parts)}


class TestGeminiCli:
    CHAT = (
        said("u1", 1, "user", "Flour?"),
        said("g1", 2, "gemini", "Two kilos."),
        said("u2", 3, "user", "Yeast?"),
        said("g2", 4, "gemini", "None."),
    )

    def test_a_growing_log_never_contradicts_its_start(self):
        reply = said("g1", 2, "gemini", "Looking.")
        results = [result("2 kg"), result("no yeast", id="c2")]
        log = [
            HEADER,
            said("u1", 1, "user", "Flour?"),
            reply,
            reply | {"toolCalls": [listed(results[0])]},
            reply | {"toolCalls": [listed(*results), listed(*results, id="c2")]},
            said("r1", 2, "user", results),
            {"$set": {"messages": [said("u1", 1, "user", "Flour?"), reply | {"content": [{"text": "Looking.\n"}]}]}},
            {"$patch": {"id": "g1", "toolCalls": [{"id": "c1", "result": [result("<tool_output_masked>")]}]}},
        ]
        whole = [(record.id, record.content, record.branch) for record in records(lines(*log))]
        assert [content[0] for _, content, _ in whole] == ["user", "assistant", *["assistant", "tool"] * 2]
        for end in range(2, len(log)):
            start = [(record.id, record.content, record.branch) for record in records(lines(*log[:end]))]
            assert start == whole[: len(start)]
        assert_originals_are_apart(lines(*log), "2 kg", "no yeast", "Looking.")

    def test_a_result_that_is_only_in_a_message_is_kept(self):
        reply = said("g1", 2, "gemini", "", toolCalls=[listed()])
        assert turns(lines(HEADER, reply, said("r1", 2, "user", [result("cancelled")])))[1:] == [
            ("tool", '{"output":"cancelled"}')
        ]

    def test_a_reworded_message_leaves_its_first_wording_on_a_branch(self):
        log = lines(HEADER, said("g1", 1, "gemini", "Two"), said("g1", 1, "gemini", "Two kilos."))
        assert thread(log) == [("Two", True), ("Two kilos.", False)]

    @pytest.mark.parametrize(
        "change", [{"$rewindTo": "u2"}, {"$set": {"messages": CHAT[:2]}}, {"$patch": {"removeIds": ["u2", "g2"]}}]
    )
    def test_a_turn_that_was_taken_back_is_on_a_branch(self, change):
        log = lines(HEADER, *self.CHAT, change, said("u3", 5, "user", "Salt?"))
        assert [text for text, on_branch in thread(log) if on_branch] == ["Yeast?", "None."]

    def test_turns_that_were_summarised_stay_live_and_their_copies_are_not_recorded(self):
        again = [said("n1", 9, "user", SUMMARY), said("n2", 9, "user", "Yeast?"), said("n3", 9, "gemini", "None.")]
        log = [HEADER, *self.CHAT, *again, {"$set": {"messages": again}}]
        assert thread(lines(*log)) == [(text, False) for text in ("Flour?", "Two kilos.", "Yeast?", "None.", SUMMARY)]
        rewound = thread(lines(*log, {"$rewindTo": "n2"}))
        assert [text for text, on_branch in rewound if not on_branch] == ["Flour?", "Two kilos."]

    def test_a_prompt_that_was_really_repeated_survives_trimming(self):
        later = [said("u3", 5, "user", "Flour?"), said("g3", 6, "gemini", "Two kilos.")]
        log = lines(HEADER, *self.CHAT, *later, {"$set": {"messages": later}})
        assert [on_branch for _, on_branch in thread(log)] == [False] * 6

    def test_only_what_was_typed_is_the_persons(self):
        steering = "User steering update:\n<user_input>\nskip it\n</user_input>\nInternal instruction: replan."
        messages = [
            said("u1", 1, "user", [{"text": "You fix tests."}], displayContent=[{"text": "/fix unit"}]),
            said("u2", 2, "user", [{"text": steering}, result("ok")]),
            said("u3", 3, "user", "[Function Response: read_file]flat 2"),
            said("u4", 4, "user", "Please continue."),
            said("x1", 5, "novelty", "Something new."),
        ]
        session = HEADER | {"messages": messages}
        assert [text for role, text in turns(session) if role == "user"] == ["/fix unit", "skip it"]
        assert_originals_are_apart(session, "You fix tests.", "/fix unit", "skip it", "flat 2", "Something new.")

    def test_a_sub_agents_prompt_is_not_the_persons(self):
        (record,) = records(lines(HEADER | {"kind": "subagent"}, self.CHAT[0]))
        assert (record.role, record.branch) == ("system", "agent-s1")

    def test_a_line_of_an_unknown_kind_is_reported(self):
        texts, skips = outcome(lines(HEADER, {"$splice": {"text": "lost?"}}, self.CHAT[0]))
        assert (texts, [skip.where for skip in skips]) == (["Flour?"], ["file:2"])


def qwen(uuid, parent, kind, *parts, **fields):
    line = {"uuid": uuid, "parentUuid": parent, "sessionId": "s1", "timestamp": at(1), "type": kind} | fields
    if parts:
        line["message"] = content("model" if kind == "assistant" else "user", *parts)
    return line


class TestQwenCode:
    def test_a_rewind_leaves_a_branch_and_bookkeeping_does_not(self):
        log = lines(
            qwen("a", None, "system", subtype="ui_telemetry", systemPayload={}),
            qwen("b", "a", "user", "Tent?"),
            qwen("c", "b", "user", "Mugs?"),
            qwen("d", "b", "system", subtype="rewind", systemPayload={}),
            qwen("e", "d", "user", "Torch?"),
            qwen("f", "b", "system", subtype="session_artifact_event", systemPayload={}),
        )
        assert thread(log) == [("Tent?", False), ("Mugs?", True), ("Torch?", False)]

    def test_only_what_was_typed_is_the_persons(self):
        interjection = "\n[User message received during tool execution]: Stop"
        log = lines(
            qwen("a", None, "user", "Tent?", "It rains.", systemPayload={"displayText": "Tent?"}),
            qwen("b", "a", "user", interjection, subtype="mid_turn_user_message"),
            qwen("c", "b", "user", "Check the list.", subtype="cron"),
            qwen("d", "c", "tool_result", result("read"), "two mugs", toolCallResult={"resultDisplay": "two mugs"}),
            qwen("e", None, "user", "Search.", isSidechain=True, agentId="x"),
        )
        assert [text for role, text in turns(log) if role == "user"] == ["Tent?", "Stop"]
        assert [record.branch for record in records(log) if record.branch] == ["agent-x"]
        assert_originals_are_apart(log, "Tent?", "It rains.", "two mugs")

    def test_a_reply_that_was_written_in_pieces_is_kept_whole(self):
        log = lines(qwen("a", None, "assistant", "One"), qwen("a", None, "assistant", "Two"))
        assert [(record.id, record.text) for record in records(log)] == [("a", "One"), ("a~2", "Two")]


def event(id, invocation, author, *parts, **fields):
    role = "user" if author == "user" else "model"
    said = {"content": content(role, *parts)} if parts else {}
    return {"id": id, "invocationId": invocation, "author": author, "timestamp": 1772355660.5} | said | fields


def session(*events):
    return {"id": "s1", "appName": "bistro", "userId": "guest-3", "state": {}, "events": events}


class TestAdk:
    def test_rewound_turns_are_on_a_branch(self):
        file = session(
            event("a", "i1", "user", "Friday"),
            event("b", "i2", "user", "For four"),
            event("c", "i2", "host", "Booked"),
            event("d", "i3", "user", actions={"rewindBeforeInvocationId": "i2"}),
            event("e", "i4", "user", "For six"),
        )
        assert thread(file) == [("Friday", False), ("For four", True), ("Booked", True), ("For six", False)]

    def test_speech_errors_and_prompts_between_agents_have_their_roles(self):
        file = session(
            event("a", "i1", "user", inputTranscription={"text": "A table"}),
            event("b", "i1", "host", content=content("user", "Ask the kitchen")),
            event("c", "i1", "cook", errorMessage="Too many requests"),
            event("d", "i1", "host", actions={"stateDelta": {"wish": "A table"}}, outputTranscription={"text": "Yes"}),
        )
        assert [(record.role, record.name) for record in records(file)] == [
            ("user", None),
            ("system", None),
            ("system", None),
            ("assistant", "host"),
        ]
        assert_originals_are_apart(file, "A table")

    def test_streamed_pieces_are_kept_only_if_nothing_repeats_them(self):
        events = [
            event("a", "i1", "host", "Boo", partial=True),
            event("b", "i1", "host", "Booked"),
            event("c", "i2", "host", "Canc", partial=True),
        ]
        assert turns(events) == [("assistant", "Booked"), ("assistant", "Canc")]

    def test_the_subject_may_come_from_the_session(self):
        (record,) = records([session(event("a", "i1", "user", "Hi"))], subject=None, subject_field="userId")
        assert (record.subject, record.history) == ("guest-3", "s1")

    def test_content_of_another_shape_is_reported(self):
        file = session(event("a", "i1", "user", "Hi"), event("b", "i1", "host", content={"text": "Hello"}))
        texts, skips = outcome(file)
        assert (texts, len(skips)) == (["Hi"], 1)


@pytest.mark.sqlite_only
class TestRepeatsAcrossFiles:
    @staticmethod
    def ingest(keep, tmp_path, *files):
        """Import the files one after another, and return the texts that the ledger then holds."""
        for number, file in enumerate(files):
            path = tmp_path / f"{number}.json"
            path.write_text(file if isinstance(file, str) else json.dumps(file))
            keep("ingest", path, "--subject", "ann")
        return sorted(event["text"] for event in keep("events")["events"])

    @pytest.mark.parametrize("order", [1, -1])
    def test_a_prompt_that_is_also_in_the_projects_log_is_one_event(self, keep, tmp_path, order):
        logged = [
            {"sessionId": session, "messageId": 0, "type": "user", "message": text, "timestamp": at(1)}
            for session, text in [("s1", "Flour?"), ("deleted", "Salt?")]
        ]
        chat = lines(HEADER, said("u1", 2, "user", "Flour?"), said("g1", 2, "gemini", "Two kilos."))
        assert self.ingest(keep, tmp_path, *[logged, chat][::order]) == ["Flour?", "Salt?", "Two kilos."]

    def test_a_result_that_was_shortened_in_place_is_no_conflict(self, keep, tmp_path):
        files = [
            HEADER | {"messages": [said("g1", 2, "gemini", "", toolCalls=[listed(result(output))])]}
            for output in ("2 kg", "<tool_output_masked>")
        ]
        assert self.ingest(keep, tmp_path, *files) == ['read_file({"path":"c1"})', '{"output":"2 kg"}']

    def test_a_fork_of_qwen_code_does_not_repeat_its_parent(self, keep, tmp_path):
        parent = [qwen("a", None, "user", "Tent?"), qwen("b", "a", "assistant", "Packed.")]
        fork = [line | {"sessionId": "s2"} for line in [*parent, qwen("c", "b", "user", "Mugs?")]]
        assert self.ingest(keep, tmp_path, lines(*parent), lines(*fork)) == ["Mugs?", "Packed.", "Tent?"]

    def test_a_branch_in_ai_studio_does_not_repeat_its_parent(self, keep, tmp_path):
        first = {"role": "user", "text": "Mint?", "createTime": at(1)}
        files = [
            TestAiStudio.prompt(first, {"role": "model", "text": text, "createTime": at(minute)})
            for minute, text in [(2, "Yes."), (3, "No.")]
        ]
        assert self.ingest(keep, tmp_path, *files) == ["Mint?", "No.", "Yes."]


@pytest.mark.sqlite_only
def test_gemini_clis_whole_folder_imports(keep, tmp_path):
    project = tmp_path / ".gemini" / "tmp" / "bakery"
    (project / "chats").mkdir(parents=True)
    (project / "chats" / "session-1.jsonl").write_text(lines(HEADER, *TestGeminiCli.CHAT))
    (project / "logs.json").write_text("[]")
    (project / "shell_history").write_text("git log --oneline\n")
    assert keep("ingest", project.parent, "--subject", "ann")["events"] == 4


def test_the_files_beside_qwen_codes_chats_are_passed_over(keep, tmp_path):
    project = tmp_path / ".qwen/projects/trip"
    (project / "chats").mkdir(parents=True)
    (project / "extract-cursor.json").write_text('{"sessionId": "s", "processedOffset": 7}')
    line = {"uuid": "u", "sessionId": "s", "type": "user", "message": {"parts": [{"text": "Plan a trip."}]}}
    (project / "chats/s.jsonl").write_text(json.dumps(line))
    assert keep("ingest", project.parent, "--subject", "ann")["events"] == 1
