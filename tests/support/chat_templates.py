"""Chat templates written for the tests, each with the habits of one family's own."""

TOKENS = ["<call>", "</call>", "<|call|>", "<|last|>", "<|user|>", "<|result|>"]


def _turns(reply, *, other="<|start|>{{ m.role }}:{{ m.content }}<|end|>", prompt="<|start|>assistant:", top=""):
    return (
        "{% if tools %}TOOLS {{ tools | tojson }}{% endif %}" + top + "{% for m in messages %}"
        "{% if m.role == 'assistant' %}" + reply + "{% else %}" + other + "{% endif %}"
        "{% endfor %}{% if add_generation_prompt %}" + prompt + "{% endif %}"
    )


def _calls(arguments):
    return (
        "<|start|>assistant:{{ m.content }}{% for c in m.tool_calls %}"
        "<call>{{ c.function.name }} " + arguments + "</call>{% endfor %}<|end|>"
    )


# As Qwen2.5: it encodes whatever it is given, and writes no role that it does not know.
ENCODES = _turns(
    _calls("{{ c.function.arguments | tojson }}"),
    other="{% if m.role in ('system', 'user', 'tool') %}<|start|>{{ m.role }}:{{ m.content }}<|end|>{% endif %}",
)
# As Qwen3-Coder.
ITERATES = _turns(_calls("{% for key, value in c.function.arguments | items %}{{ key }}={{ value }}{% endfor %}"))
# As DeepSeek V3.
CONCATENATES = _turns(_calls("{{ '' + c.function.arguments }}"))
# It would show a mapping as Python does.
PRINTS = _turns(_calls("{{ c.function.arguments }}"))
# As Llama 3.1: one call in a message, whose text is lost. An empty list counts as calls.
ONE_CALL = _turns(
    "<|start|>assistant:{% if 'tool_calls' in m %}"
    "{% if m.tool_calls | length != 1 %}{{ raise_exception('One call only') }}{% endif %}"
    "{{ m.tool_calls[0].function | tojson }}{% else %}{{ m.content }}{% endif %}<|end|>"
)
# As gpt-oss: a result needs its call, a call has an end token of its own, and a second call is lost in silence.
CHANNELS = _turns(
    "<|start|>assistant{% if m.thinking and loop.last %} thinks:{{ m.thinking }}<|end|><|start|>assistant{% endif %}"
    "{% if m.tool_calls %}{% set last.name = m.tool_calls[0].function.name %}"
    " asks {{ last.name }}:{{ m.tool_calls[0].function.arguments | tojson }}<|call|>"
    "{% else %} says:{{ m.content }}{{ '<|last|>' if loop.last else '<|end|>' }}{% endif %}",
    other="{% if m.role == 'tool' and not last.name %}{{ raise_exception('A result of no call') }}{% endif %}"
    "<|start|>{{ last.name if m.role == 'tool' else m.role }}:{{ m.content }}<|end|>",
    prompt="<|start|>assistant",
    top="{% set last = namespace(name='') %}",
)
# As Mistral v0.3: calls and results have ids of nine characters, and there is no system message.
SHORT_IDS = _turns(
    "{% for c in m.tool_calls %}{% if c.id | length != 9 %}{{ raise_exception('A wrong id') }}{% endif %}"
    "<call>{{ c.function.name }} {{ c.function.arguments | tojson }} #{{ c.id }}#{% endfor %}{{ m.content }}<|end|>",
    other="{% if m.role == 'user' %}[Q]{{ m.content }}[/Q]"
    "{% elif m.role == 'tool' and m.tool_call_id | length == 9 %}[R]{{ m.content }} #{{ m.tool_call_id }}#[/R]"
    "{% else %}{{ raise_exception('A wrong role or id') }}{% endif %}",
    prompt="",
)
# As GLM: a turn has no end token, and stops at the opening of the next.
OPEN_ENDED = _turns(
    _calls("{{ c.function.arguments | tojson }}").removesuffix("<|end|>"),
    other="{{ '<|result|>' if m.role == 'tool' else '<|user|>' }}{{ m.content }}",
)
# As Qwen3: only the last reply has a thought, and an empty one if it brings none.
THINKS = _turns(
    "<|start|>assistant:{% if loop.last %}<think>{{ m.reasoning_content }}</think> {% endif %}{{ m.content }}<|end|>"
)
# As DeepSeek R1.
FORGETS = _turns("<|start|>assistant:{{ m.content.split('</think>')[-1] | trim }}<|end|>")
