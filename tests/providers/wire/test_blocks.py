"""Policy blocks, rejected calls and full windows, in each service's own words."""

import json

import pytest

from subagent_protocol.messages import StopDetails
from subagentd.providers.base import Model, ProviderError
from subagentd.providers.failures import http_failure, no_stream_failure, stream_failure
from tests.providers.support import delta, fragment, stream
from tests.providers.wire.talks import CHAT, MESSAGES, RESPONSES, on_every_api
from tests.support.model import call

MODEL = Model(provider="p", id="m", api=CHAT, base_url="http://127.0.0.1", key_source="$KEY")
AZURE = {
    "code": "content_filter",
    "message": "Filtered.",
    "innererror": {"content_filter_result": {"hate": {}, "violence": {"filtered": True}}},
}
MISALIGNED = {
    "code": "misalignment_policy_violation",
    "message": "Blocked.",
    "misalignment": {"detailed_explanation": "It sent data out."},
}
FLAGGED = "Invalid prompt: your prompt was flagged as potentially violating our usage policy."
LS = fragment("{}", "ls", id="1")


def failures(status, error):
    body = json.dumps({"error": error}).encode()
    return http_failure(MODEL, status, body, {}), stream_failure(error), no_stream_failure(body, {})


@pytest.mark.parametrize(
    ("status", "error", "why"),
    [
        (400, {"message": "Output blocked by content filtering policy"}, "Output blocked"),
        (400, MISALIGNED, "It sent data out.: Blocked."),
        (500, {"code": "cyber_policy", "message": "Try again in 5s."}, "Try again"),
        (400, {"code": "image_content_policy_violation", "message": "Bad image."}, "Bad image"),
        (502, {"code": "invalid_prompt", "message": FLAGGED}, FLAGGED),
        (400, AZURE, "violence: Filtered."),
        (400, {"message": "Failed", "metadata": {"raw": json.dumps({"error": AZURE})}}, "violence"),
        (403, {"message": "No.", "metadata": {"error_type": "refusal"}}, "refusal: No."),
        (403, {"message": "No.", "metadata": {"reasons": ["a"], "flagged_input": "x"}}, "a: No."),
        (403, "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO", "Content"),
        (400, {"message": "Content Exists Risk"}, "Content"),
        (400, {"code": "data_inspection_failed", "message": "No."}, "No."),
        (400, {"code": "1301", "message": "No."}, "No."),
    ],
)
def test_a_block_is_final_and_says_why_however_it_arrives(status, error, why):
    for failure in failures(status, error):
        assert (failure.kind, failure.retry, failure.blames_images) == ("blocked", False, False)
        assert failure.explain(MODEL).startswith(f"p blocked the request under its policy: {why}")


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (403, {"message": "Denied by a service control policy."}, "rejected"),
        (404, {"message": "No endpoints found matching your data policy"}, "unavailable"),
        (400, {"message": "Unknown parameter: content_filter"}, "rejected"),
        (400, {"code": "invalid_prompt", "message": "A message has no role."}, "rejected"),
        (500, {"code": "content_filter_error", "message": "The filter is down."}, "unavailable"),
        (422, {"input": {"type": "refusal", "text": "Content Exists Risk"}}, "rejected"),
        (400, {"code": "tool_use_failed", "failed_generation": json.dumps(AZURE)}, "bad_call"),
        (400, {"code": "output_parse_failed", "message": "Parsing failed."}, "bad_call"),
        (500, "error parsing tool call: raw='Content Exists Risk, prompt too long'", "bad_call"),
    ],
)
def test_other_errors_are_no_blocks(status, error, kind):
    assert failures(status, error)[0].kind == kind


@pytest.mark.parametrize("error", [{"code": "invalid_api_key"}, {"error_type": "authentication"}])
def test_a_key_that_is_refused_inside_a_stream_is_not_tried_again(error):
    assert not stream_failure(error).retry


def test_a_server_may_forbid_a_retry_but_not_the_wait_for_a_limit():
    headers = {"x-should-retry": "false", "x-amz-retry-after": "1500"}
    failed, limited = (http_failure(MODEL, status, b"", headers) for status in (500, 429))
    assert (failed.retry, failed.kind, limited.retry_after) == (False, "unavailable", 1.5)


def chat_end(reason, **fields):
    return stream(LS, {"choices": [{"finish_reason": reason, **fields}]})


def messages_end(reason, **fields):
    block = {"type": "tool_use", "id": "1", "name": "ls", "input": {"path": "."}}
    end = {"type": "message_delta", "delta": {"stop_reason": reason, **fields}}
    return {"raw": [{"type": "content_block_start", "content_block": block}, end]}


@pytest.mark.parametrize(
    ("api", "step", "why"),
    [
        (CHAT, chat_end("content_filter: RECITATION"), "content_filter: RECITATION"),
        (CHAT, chat_end("error", native_finish_reason="SPII"), "error: SPII"),
        (CHAT, chat_end("guardrail_intervened"), "guardrail_intervened"),
        (
            CHAT,
            chat_end("content_filter", content_filter_results={"hate": {"filtered": True}}),
            "content_filter: hate",
        ),
        (CHAT, stream(LS, delta(refusal="Not\x1b with sk-secret")), "refusal: Not with <hidden>"),
        (
            MESSAGES,
            messages_end("refusal", stop_details={"category": "cyber", "explanation": "Malware."}),
            "refusal: cyber: Malware.",
        ),
    ],
)
async def test_a_blocked_answer_has_a_reason_and_no_calls(talk, api, step, why):
    message = await talk(api, step, secrets=("sk-secret",)).turn()
    assert (message.stop_reason, message.calls, message.stop_details.reason) == ("refusal", [], why)


FAILED = {"error": {"code": "server_error", "message": "No."}, "error_type": "refusal"}


@pytest.mark.parametrize(
    ("api", "step", "kind"),
    [
        (CHAT, chat_end("function_call_filter: MALFORMED_FUNCTION_CALL"), "bad_call"),
        (CHAT, chat_end("stop", native_finish_reason="MALFORMED_RESPONSE"), "bad_call"),
        (CHAT, {"status": 400, "body": {"error": {"code": "tool_use_failed"}}}, "bad_call"),
        (MESSAGES, messages_end("schema_enforcement_failed"), "bad_call"),
        (CHAT, chat_end("error", error=AZURE), "blocked"),
        (RESPONSES, {"raw": [{"type": "response.failed", "response": FAILED}]}, "blocked"),
    ],
)
async def test_a_void_answer_is_billed_and_the_same_request_not_sent_again(
    talk, model, api, step, kind
):
    run = talk(api, step)
    with pytest.raises(ProviderError) as caught:
        await run.turn()
    assert (caught.value.kind, len(model.requests)) == (kind, 1)
    assert len(run.waste) == (api != RESPONSES)  # that one had not begun


@on_every_api
async def test_a_cut_answer_names_its_call_and_the_limit(talk, api):
    cut = {"tool": "write", "args": '{"path":', "finish": "length", "output_tokens": 100}
    for sent, is_full in [(500, False), (900, True)]:
        message = await talk(api, cut | {"input_tokens": sent}, context_window=1000).turn()
        assert message.stop_details == StopDetails(message.stop_details.reason, "write", is_full)
    message = await talk(CHAT, call("ls") | {"finish": "model_length"}).turn()
    assert message.stop_details == StopDetails("model_length", None, True)
