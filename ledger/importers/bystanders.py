"""Tell which files in a folder or archive are surely no transcripts, so that passing over them loses nothing.

Any other file that cannot be read is an error, as it is when the user names it.
"""

import re

# What the products that we read put beside their histories, and what any folder may hold.
_COMPANION = re.compile(
    r"""(?:^|/)(?:
        chat\.html
        | (?:users?|user_settings|message_feedback|model_comparisons|shared_conversations|export_manifest)\.json
        | (?:projects|projects/[0-9a-f-]{36}|memories|sessions-index|agent-[^/]*\.meta)\.json
        | (?:channels|groups|dms|mpims|org_users|integration_logs|canvases|lists|content_flags)\.json  # Slack
        | (?:file_conversations|huddle_transcripts)\.json
        | prod-mc-[\w-]+\.json                                       # Grok
        | \.cursor/projects/[^/]+/(?!agent-transcripts/).+           # Cursor
        | session-state/[^/]+/(?!events\.jsonl).+                    # Copilot CLI
        | sessions/(?:sessions\.json|[^/]+\.trajectory-path\.json)   # OpenClaw
        | \.(?:gemini|qwen)/tmp/(?:bin/.+|[^/]+/(?:shell_history|tool[-_]outputs?/.+))  # Gemini CLI and Qwen Code
        | \.qwen/projects/[^/]+/(?:(?:extract-cursor|meta)\.json|memory/.+)
        | chats/[^/]+\.(?:title|runtime)\.json
        | (?:README|LICEN[CS]E|NOTICE)(?:\.\w+)?
        | \.git\w+ | desktop\.ini
    )$""",
    re.VERBOSE | re.IGNORECASE,
)
_MEDIA = re.compile(r"\.(?:png|jpe?g|gif|webp|heic|svg|ico|wav|mp3|m4a|ogg|mp4|mov|webm)$", re.IGNORECASE)
_CONTROL_BYTES = re.compile(rb"[\0-\x08]")
_MESSAGE_KEY = re.compile(
    rb'"(?:mapping|\w*messages?|conversations?|role|speaker|sender|author|text|content|body|prompt|sessionId|payload'
    rb'|resourceSpans)"\s*:',
    re.IGNORECASE,
)
# Three words, or a run of a script that puts no spaces between its words.
_SENTENCE = re.compile(rb'[^\s",:\[\]{}] [^\s",:\[\]{}]{1,40} [^\s",:\[\]{}]|(?:[\x80-\xff]|\\u\w{4}){6}')
_SPEAKER_LINE = re.compile(
    rb"^[#>* \t]{0,9}(?:user|human|you|customer|assistant|agent|ai|bot|chatgpt|claude)(?: said)?[*: \t\r]*(?::|$)",
    re.IGNORECASE | re.MULTILINE,
)


def is_bystander(name: str, head: bytes, *, is_notes: bool) -> bool:
    """Return whether a file that no importer reads is surely no transcript, judging by its name and its head."""
    if _COMPANION.search(name) or _MEDIA.search(name):
        return True
    if _MESSAGE_KEY.search(head) and not is_notes:
        return False
    if _CONTROL_BYTES.search(head[:4096]):
        return True
    if _SPEAKER_LINE.search(head):
        return False
    return is_notes or not _SENTENCE.search(head)
