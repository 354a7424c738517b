"""What each hosted provider streams: a signed call at `first`, and else an answer."""

import json

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBwcm92aWRlcg=="
ELSEWHERE = {"path": "~/a"}  # it asks, so the second request is built from the journal


def anthropic(first):
    thinking = [
        ({"type": "thinking", "thinking": "", "signature": ""}, {"type": "signature_delta", "signature": SIGNATURE}),
        (
            {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(ELSEWHERE)},
        ),
    ]
    blocks = thinking if first else [({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."})]
    usage = {"input_tokens": 20, "output_tokens": 1, "cache_read_input_tokens": 80}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-5-5", "content": []}
    events = [{"type": "message_start", "message": message | {"usage": usage}}]
    for index, (block, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    stop = {"stop_reason": "tool_use" if first else "end_turn"}
    return [*events, {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 9}}, {"type": "message_stop"}]


def google(first):
    part = {"functionCall": {"name": "read", "args": ELSEWHERE}, "thoughtSignature": SIGNATURE}
    content = {"role": "model", "parts": [part if first else {"text": "Done."}]}
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 80, "candidatesTokenCount": 9}
    return [
        {"candidates": [{"content": content}], "modelVersion": "gemini-3.8-flash"},
        {"candidates": [{"content": {"role": "model", "parts": []}, "finishReason": "STOP"}], "usageMetadata": usage},
    ]


def openai(first):
    response = {"id": "r", "object": "response", "created_at": 1, "model": "gpt-6.2-sol", "output": [], "tools": []}
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "read", "arguments": json.dumps(ELSEWHERE)}
    text = {"type": "response.output_text.delta", "item_id": "msg_1", "content_index": 0, "delta": "Done."}
    items = [("added", reasoning), ("done", reasoning), ("added", call), ("done", call)]
    middle = [{"type": f"response.output_item.{stage}", "item": item} for stage, item in items] if first else [text]
    usage = {"input_tokens": 100, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 80}}
    events = [
        {"type": "response.created", "response": response | {"status": "in_progress"}},
        *middle,
        {"type": "response.completed", "response": response | {"status": "completed", "usage": usage}},
    ]
    return [event | {"sequence_number": number, "output_index": 0} for number, event in enumerate(events)]
