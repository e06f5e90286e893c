"""Chats with a model: chat.py HUGGING_FACE_FOLDER COMPILED_FOLDER"""

import json
import subprocess
import sys

from transformers import AutoTokenizer

if len(sys.argv) != 3:
    sys.exit(__doc__)
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
command = [f"{sys.argv[2]}/program", "generate", "--requests", "-", "--outputs", "-"]
server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
assert server.stdin and server.stdout

messages: list[dict[str, str]] = []
while print("> ", end="", flush=True) or (question := sys.stdin.readline()):
    messages.append({"role": "user", "content": question.strip()})
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    request = {"id": len(messages), "prompt_ids": prompt, "max_new_tokens": 256}
    request |= {"temperature": 0.3, "top_p": 0.9, "stream": True}
    print(json.dumps(request), file=server.stdin, flush=True)

    tokens, shown = [], ""
    while "token_id" in (line := json.loads(server.stdout.readline() or sys.exit(server.wait()))):
        tokens.append(line["token_id"])
        # A character may take several tokens.
        text = str(tokenizer.decode(tokens, skip_special_tokens=True)).rstrip("\ufffd")
        print(text[len(shown) :], end="", flush=True)
        shown = text
    if "error" in line:
        print(f"{line['error']}\nStarting a new chat.")
        messages.clear()
    else:
        print()
        messages.append({"role": "assistant", "content": shown})
server.communicate()
