"""What a model's id says of who made it, and of where it can run. No I/O."""

import re

_BRAND = re.compile(
    r"(?<![a-z0-9])(claude|(?:chat)?gpt|o[1-9](?![a-z0-9])|codex|gemini|gemma|grok|deepseek|qwen"
    r"|llama|(?:mi|mini|code|dev|magi)stral|mixtral|kimi|glm|minimax|nova|command|phi|muse)(?![a-z])"
)
_CLAUDE_ALIAS = re.compile(r"^(?=(?:sonnet|opus|haiku|fable|mythos)(?![a-z]))")
# No weights are published under these names.
_CLOSED = re.compile(
    r"claude|chatgpt|gpt-?(?:[3-9]|chat)(?!all)|o[1-9]|codex|gemini|grok(?!-?[12]\b)"
    r"|deepseek-(?:chat|reasoner)$|qwen[\d.]*-(?:coder-)?(?:max|plus|turbo|flash)"
    r"|(?:\w+stral|kimi)[a-z-]*-latest$|nova-(?:\d-)?(?:micro|lite|pro|premier)"
)
# A file, a quantisation or a count of parameters.
_WEIGHTS = re.compile(r"gguf|distill|\b(?:mlx|awq|gptq|i?q\d(?:_\w+)?|\d+(?:\.\d+)?b)\b")
# A gateway's route to a service, and Bedrock's and Vertex's own spellings.
_SERVICE = re.compile(
    r"^(?:openrouter|groq|bedrock|vertex|azure|together|fireworks|cerebras|deepinfra|accounts)\w*/"
    r"|^(?:deepseek|mistral|codestral|xai|zai|moonshot|minimax|dashscope|cohere|nebius|novita"
    r"|sambanova|hyperbolic|nvidia_nim|databricks|watsonx|huggingface)/|^arn:aws|\d:0$|-maas$"
)
_OLLAMA_CLOUD = re.compile(r":(?:.*-)?cloud$", re.I)


def bare_id(model_id: str) -> str:
    """As its maker would write it: from the brand on, with no route, region or cloud's suffix."""
    own = _CLAUDE_ALIAS.sub("claude-", model_id.lower().rpartition("/")[2])
    found = _BRAND.search(own)
    return re.sub(r"(-v\d+:\d+|[:@].*)$", "", own[found.start() if found else 0 :])


def brand(model_id: str) -> str | None:
    found = _BRAND.match(bare_id(model_id))
    return found and found[1]


def is_closed(model_id: str) -> bool:
    """Only its maker and the maker's partners run it."""
    return bool(_CLOSED.match(bare_id(model_id))) and not _WEIGHTS.search(model_id.lower())


def names_a_service(model_id: str) -> bool:
    return bool(_SERVICE.search(model_id.lower()))


def names_ollamas_cloud(model_id: str) -> bool:
    return bool(_OLLAMA_CLOUD.search(model_id))
