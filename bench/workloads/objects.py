"""Interpreter load: objects, dictionaries, sorting, text and recursion."""
import json
import re


class Node:
    def __init__(self, key: int) -> None:
        self.key = key
        self.left: Node | None = None
        self.right: Node | None = None


def insert(node: Node | None, key: int) -> Node:
    if node is None:
        return Node(key)
    if key < node.key:
        node.left = insert(node.left, key)
    else:
        node.right = insert(node.right, key)
    return node


def depth(node: Node | None) -> int:
    return 0 if node is None else 1 + max(depth(node.left), depth(node.right))


seed, total = 1, 0
for _ in range(12):
    root: Node | None = None
    counts: dict[str, int] = {}
    for _ in range(25_000):
        seed = (seed * 1103515245 + 12345) % 2**31
        root = insert(root, seed)
        word = f"w{seed % 5000:x}"
        counts[word] = counts.get(word, 0) + 1
    text = json.dumps(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
    total += depth(root) + len(json.loads(text)) + len(re.findall(r'"w[a-f]\w+"', text))
print(total)
