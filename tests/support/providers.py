"""Make a scripted server behave as hosted providers do. Whatever it would bill is added to its `tokens`."""

import threading
import time

from support.models import echo, tokens

CONTENT_FILTER = {
    "error": {"code": "content_filter", "param": "prompt", "innererror": {"code": "ResponsibleAIPolicyViolation"}}
}


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def reasoning(server, thinks, *, shown, capped=True, write=echo):
    """Think for so many tokens before each answer. Unless that is `capped`, the limit on output does not cover it.

    It is `shown` in the usage as OpenAI does ("within"), as Gemini does ("total"), only in the "details", in a "field"
    of the message, in "tags" in the text, as Mistral's "parts", as an "error" when it is cut off, or "nowhere".
    """
    lock = threading.Lock()

    def chat(body):
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        thought = min(thinks, limit) if capped else thinks
        room = limit - thought if capped else limit
        answer = write(body["messages"][-1]["content"])
        read = sum(tokens(message["content"]) for message in body["messages"])
        written = min(tokens(answer), room)
        with lock:
            server.tokens += read + thought + written
        if shown == "error" and not room:
            return 400, error("Could not finish the message because max_tokens or model output limit was reached.")

        text = answer[: 4 * room]
        message = {"content": text or None}
        usage = {"prompt_tokens": read, "completion_tokens": thought + written}
        if shown in ("within", "details"):
            usage["completion_tokens_details"] = {"reasoning_tokens": thought}
        if shown in ("total", "details"):
            usage["completion_tokens"] = written
        if shown != "details":
            usage["total_tokens"] = read + thought + written
        if shown == "field":
            message["reasoning_content"] = "Hmm."
        elif shown == "tags":
            message["content"] = "<think>Is it ZZ-0000?" + (f"</think>\n{text}" if room else "")
        elif shown == "parts":
            message["content"] = [{"type": "thinking", "thinking": []}, {"type": "text", "text": text}]
        reason = "stop" if tokens(answer) <= room else "length"
        return 200, {"choices": [{"message": message, "finish_reason": reason}], "usage": usage}

    server.chat = chat


def refusing(server, refusals):
    """Refuse, for nothing, any request that has one of these fields, with that field's status and body."""
    answer = server.chat

    def chat(body):
        return next((refusal for field, refusal in refusals.items() if field in body), None) or answer(body)

    server.chat = chat


def changing_replies(server, change):
    """Bill each chat as usual, and answer with what `change` makes of the reply."""
    answer = server.chat
    server.chat = lambda body: change(answer(body)[1])


def limiting_calls_at_once(server, most):
    """Take a moment over each chat, and refuse any beyond the `most` that are in hand. Return the list of refusals."""
    answer = server.chat
    seats = threading.Semaphore(most)
    refusals = []

    def chat(body):
        if not seats.acquire(blocking=False):
            refusals.append(body)
            return 429, error("Rate limit reached.", code="rate_limit_exceeded"), {"retry-after-ms": "5"}
        try:
            time.sleep(0.005)
            return answer(body)
        finally:
            seats.release()

    server.chat = chat
    return refusals


def limiting_embedded_tokens(server, most, refusal):
    """Refuse a batch if one of its texts has over `most` tokens, of which each digit is one."""
    answer = server.embeddings

    def embeddings(body):
        if any(sum(map(str.isdigit, text)) > most for text in body["input"]):
            return refusal
        return answer(body)

    server.embeddings = embeddings
