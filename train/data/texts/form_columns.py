"""The names of the forms that rows of text come in, and the usual names of their columns."""

# The forms, as users are told of them.
CHATS, SHAREGPT, ALPACA, ANSWERS = "chats", "ShareGPT chats", "Alpaca rows", "questions and answers"
COMPLETIONS, PLAIN = "prompts and completions", "plain text"
CHAT_FORMS = (CHATS, SHAREGPT, ALPACA, ANSWERS)

# Stored runs find their rows by these three, so a new name goes into one of the others.
TEXTS = ("text", "sentence", "content", "review", "message", "body", "comment", "comment_text", "tweet", "document")
CHAT_COLUMNS = ("messages", "conversations", "conversation")
PAIRS = (
    *(("instruction", "output"), ("instruction", "response"), ("question", "answer"), ("input", "output")),
    *(("prompt", "completion"), ("prompt", "response")),
)

QUESTION_COLUMNS = ("instruction", "question", "user", "query", "problem", "input")
ANSWER_COLUMNS = ("assistant", "response", "output", "solution", "answer", "completion")
SYSTEM_COLUMNS = ("system", "system_prompt")
TOOL_COLUMNS = ("tools", "functions")
VERDICT_COLUMNS = ("label", "kto_tag")
CHOSEN = ("chosen", "chosen_response", "response_chosen", "preferred_output", "preferred", "accepted")
REJECTED = ("rejected", "rejected_response", "response_rejected", "non_preferred_output", "dispreferred")
